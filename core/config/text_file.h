// Small files that people write.
#pragma once

#include <string>

#include "core/os/os.h"

namespace tensorkeep {

// Returns the file's text as UTF-8, without a byte order mark. A file with a UTF-16 mark, which
// PowerShell and Notepad's "Unicode" write, is converted. Every error is INVALID_ARGUMENT.
StatusOr<std::string> ReadTextFile(const Path& path);

}  // namespace tensorkeep
