// The limits of docs/protocol.md.
#pragma once

#include <cstdint>

#include "core/base/bytes.h"

namespace tensorkeep {

// The longest project name, run name, tag, metric name or request key.
inline constexpr uint64_t kMaxWordBytes = 128;
// The longest blob name, type name or file path.
inline constexpr uint64_t kMaxNameBytes = 1024;

inline constexpr uint64_t kMaxBlobsAndViews = 1 << 20;
inline constexpr uint64_t kMaxShards = 1 << 23;
inline constexpr uint64_t kMaxWriters = 4096;
inline constexpr uint64_t kMaxRank = 32;
inline constexpr uint64_t kMaxStateDepth = 64;
inline constexpr uint64_t kMaxStateValueBytes = 2 * kMiB;
inline constexpr uint64_t kMaxStateNodes = 1 << 23;
inline constexpr uint64_t kMaxUninterpreted = 128;  // Per file.
// Per checkpoint, for each of tags, metrics and notes. Also limits the grants of a token.
inline constexpr uint64_t kMaxLabels = 256;
inline constexpr uint64_t kMaxNotesBytes = 64 * kKiB;
inline constexpr uint64_t kMaxHostBytes = 255;  // Also limits user names.

inline constexpr uint64_t kMaxCheckpointBytes = 64 * kTiB;
inline constexpr uint64_t kMaxManifestBytes = kGiB;
inline constexpr uint64_t kMaxMessageBytes = 4 * kMiB;
inline constexpr uint64_t kMaxChunkBytes = kMiB;

}  // namespace tensorkeep
