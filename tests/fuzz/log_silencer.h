// Keeps protobuf from logging each malformed message.
#pragma once

#if __has_include(<google/protobuf/stubs/logging.h>)
#include <google/protobuf/stubs/logging.h>
namespace tensorkeep {
using google::protobuf::LogSilencer;
}
#else
// A current protobuf logs through Abseil.
#include <absl/log/globals.h>
namespace tensorkeep {
struct LogSilencer {
  LogSilencer() { absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal); }
};
}  // namespace tensorkeep
#endif
