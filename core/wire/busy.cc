#include "core/wire/busy.h"

namespace tensorkeep::wire {

namespace {

constexpr std::string_view kBusyPrefix = "busy";
constexpr const char* kBusyPayload = "tensorkeep/busy";

}  // namespace

Status Busy(std::string_view why) {
  Status status = Error(StatusCode::kUnavailable, "{}: {}", kBusyPrefix, why);
  status.SetPayload(kBusyPayload, {});
  return status;
}

bool IsBusy(const Status& status) { return status.GetPayload(kBusyPayload).has_value(); }

void RecognizeBusy(Status& received) {
  if (absl::IsUnavailable(received) && MessageOf(received).starts_with(kBusyPrefix))
    received.SetPayload(kBusyPayload, {});
}

}  // namespace tensorkeep::wire
