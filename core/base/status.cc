#include "core/base/status.h"

namespace tensorkeep {

std::string_view MessageOf(const Status& status) {
  return {status.message().data(), status.message().size()};
}

Status Annotate(const Status& status, std::string_view context) {
  if (status.ok()) return status;
  return Error(status.code(), "{}: {}", context, MessageOf(status));
}

}  // namespace tensorkeep
