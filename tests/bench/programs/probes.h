// The least work that each data path needs, with checksums, and with no protocol or catalog. Each
// probe moves `state` in files or streams of 64 MiB, with both ends in this process.
#pragma once

#include "core/os/os.h"

namespace tensorkeep::bench {

// Hashes each MiB, copies it, hashes the copy, and writes that with direct I/O. Syncs at the end.
Status SaveThroughMemory(Bytes state, const Path& folder);

// Reads the files of SaveThroughMemory through the page cache into place, and hashes them there.
Status ReadIntoPlace(MutableBytes state, const Path& folder);

// Sends the state over loopback and back into its place, and hashes it at both ends. With the paths
// of a certificate and its key, the sockets use TLS.
Status SendOverSockets(MutableBytes state, const std::string& certificate, const std::string& key);

}  // namespace tensorkeep::bench
