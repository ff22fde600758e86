#include "client/formats/remedy.h"

#include <algorithm>
#include <array>
#include <string>

#include <absl/strings/cord.h>

namespace tensorkeep {

namespace {

constexpr const char* kRemedyPayload = "tensorkeep/remedy";

// Status::ToString shows the payload, so it names the options. In the order of Remedy.
constexpr auto kOptions =
    std::to_array<const char*>({"opaque", "source_order", "only", "only=*", "only or lossy",
                                "cast, only or lossy", "lossy", "order", "format=torch", "model"});

}  // namespace

Status Suggest(Remedy remedy, Status error) {
  error.SetPayload(kRemedyPayload, absl::Cord(kOptions.at(static_cast<size_t>(remedy))));
  return error;
}

std::optional<Remedy> RemedyOf(const Status& error) {
  const auto payload = error.GetPayload(kRemedyPayload);
  const auto* const found = std::ranges::find(kOptions, payload ? std::string(*payload) : "");
  if (found == kOptions.end()) return std::nullopt;
  return static_cast<Remedy>(found - kOptions.begin());
}

}  // namespace tensorkeep
