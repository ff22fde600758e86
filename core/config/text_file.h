// Small files that people write.
#pragma once

#include <string>

#include "core/os/os.h"

namespace tensorkeep {

// As UTF-8 without a byte order mark. A file with the mark of UTF-16, which is what PowerShell and
// Notepad's "Unicode" write, is converted. Any error is INVALID_ARGUMENT.
StatusOr<std::string> ReadTextFile(const Path& path);

}  // namespace tensorkeep
