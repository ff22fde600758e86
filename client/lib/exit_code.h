// The kinds of failure that users tell apart: the CLI's exit codes, and Python's exception classes.
#pragma once

#include "core/base/status.h"

namespace tensorkeep {

inline int ExitCodeOf(StatusCode code) {
  switch (code) {
    case StatusCode::kOk:
      return 0;
    case StatusCode::kNotFound:
      return 3;
    case StatusCode::kResourceExhausted:
      return 4;
    case StatusCode::kUnavailable:
    case StatusCode::kDeadlineExceeded:
      return 5;
    case StatusCode::kDataLoss:
      return 6;
    case StatusCode::kPermissionDenied:
    case StatusCode::kUnauthenticated:
      return 7;
    default:
      return 1;
  }
}

}  // namespace tensorkeep
