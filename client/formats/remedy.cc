#include "client/formats/remedy.h"

#include <string>

#include <absl/strings/cord.h>

namespace tensorkeep {

namespace {

constexpr const char* kRemedyPayload = "tensorkeep/remedy";

}  // namespace

Status Suggest(Remedy remedy, Status error) {
  error.SetPayload(kRemedyPayload, absl::Cord(std::string(1, static_cast<char>(remedy))));
  return error;
}

std::optional<Remedy> RemedyOf(const Status& error) {
  const auto payload = error.GetPayload(kRemedyPayload);
  if (!payload) return std::nullopt;
  return static_cast<Remedy>((*payload)[0]);
}

}  // namespace tensorkeep
