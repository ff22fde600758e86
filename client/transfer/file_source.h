// Opens a file, a set of files or a folder as a Source. To push it, pass the source to
// Client::Save.
#pragma once

#include <cstdio>
#include <memory>
#include <stop_token>

#include "client/transfer/options.h"
#include "core/manifest/source.h"
#include "core/os/os.h"

namespace tensorkeep {

// Opens a file or a folder, reading only the files' headers. The manifest's file ranges describe
// how to reassemble each file. A later Read fails if its file has changed since. `os` must outlive
// the source.
StatusOr<std::unique_ptr<Source>> OpenPath(const Path& path, const ScanOptions& options = {},
                                           Os& os = Os::Real());

// Like OpenPath, for one file on a stream such as standard input. The stream is first copied to
// $TMPDIR.
StatusOr<std::unique_ptr<Source>> OpenStream(std::FILE* stream, const ScanOptions& options = {},
                                             const std::stop_token& stop = {});

}  // namespace tensorkeep
