// A file, a sharded set or a folder as a checkpoint. A push is Client::Save of one of these.
#pragma once

#include <memory>

#include "client/transfer/scan.h"
#include "core/source.h"

namespace tensorkeep {

// Reads headers only. The manifest's layout rebuilds each file byte for byte. A later Read fails if
// its file has changed since. `os` must outlive the source.
StatusOr<std::unique_ptr<Source>> OpenPath(const Path& path, const ScanOptions& options = {},
                                           Os& os = Os::Real());

}  // namespace tensorkeep
