#include "client/cli/standard_output.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include <absl/strings/str_split.h>

#include "client/cli/command.h"
#include "client/cli/table.h"
#include "client/transfer/pull/stream_output.h"
#include "core/base/stop.h"

namespace tensorkeep::cli {

Status WriteToStandardOutput(const Source& source, const formats::Output& output,
                             const std::stop_token& stop) {
  const bool terminal = isatty(STDOUT_FILENO) != 0;
  const auto is_tensor = [](const formats::Values& values) {
    return values.from.entry.dtype != v1::DTYPE_OPAQUE;
  };
  if (terminal && std::ranges::any_of(output.values(), is_tensor)) {
    return UsageError(Invalid(
        "these are raw bytes; redirect them to a file, or pipe them into a program such as od"));
  }

  int error = 0;
  Status status = StreamOutput(source, output, [&](Bytes bytes) {
    if (terminal) {
      const std::string text(AsText(bytes));
      for (const absl::string_view line : absl::StrSplit(absl::StripSuffix(text, "\n"), '\n'))
        PrintLine({line.data(), line.size()});
    } else if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) < bytes.size()) {
      error = errno;
      return Error(error == ENOSPC ? StatusCode::kResourceExhausted : StatusCode::kInternal,
                   "cannot write the output: {}", std::generic_category().message(error));
    }
    return CheckStop(stop);
  });
  return error == EPIPE ? OkStatus() : status;
}

}  // namespace tensorkeep::cli
