// A file, a set of files or a folder as a checkpoint. A push is Client::Save of one of these.
#pragma once

#include <cstdio>
#include <memory>
#include <stop_token>

#include "client/transfer/options.h"
#include "core/manifest/source.h"
#include "core/os/os.h"

namespace tensorkeep {

// Reads headers only. The manifest's ranges rebuild each file. A later Read fails if its file has
// changed since. `os` must outlive the source.
StatusOr<std::unique_ptr<Source>> OpenPath(const Path& path, const ScanOptions& options = {},
                                           Os& os = Os::Real());

// The same for one file on a stream, such as standard input, which is first copied to $TMPDIR.
StatusOr<std::unique_ptr<Source>> OpenStream(std::FILE* stream, const ScanOptions& options = {},
                                             const std::stop_token& stop = {});

}  // namespace tensorkeep
