#include "core/base/status.h"

namespace tensorkeep {

std::string_view MessageOf(const Status& status) {
  return {status.message().data(), status.message().size()};
}

Status Reword(const Status& error, StatusCode code, const std::string& message) {
  Status reworded(code, message);
  error.ForEachPayload(
      [&](absl::string_view key, const absl::Cord& payload) { reworded.SetPayload(key, payload); });
  return reworded;
}

Status Annotate(const Status& status, std::string_view context) {
  if (status.ok()) return status;
  return Reword(status, status.code(), fmt::format("{}: {}", context, MessageOf(status)));
}

}  // namespace tensorkeep
