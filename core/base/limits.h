// The limits of docs/protocol.md.
#pragma once

#include <cstdint>

#include "core/base/bytes.h"

namespace tensorkeep {

// Projects, runs, tags, metric names and request keys.
inline constexpr uint64_t kMaxWordBytes = 128;
// Blob names, type names and file paths.
inline constexpr uint64_t kMaxNameBytes = 1024;

inline constexpr uint64_t kMaxBlobsAndViews = 1 << 20;
inline constexpr uint64_t kMaxShards = 1 << 23;
inline constexpr uint64_t kMaxWriters = 4096;
inline constexpr uint64_t kMaxRank = 32;
inline constexpr uint64_t kMaxStateDepth = 64;
inline constexpr uint64_t kMaxStateValueBytes = 2 * kMiB;
inline constexpr uint64_t kMaxStateNodes = 1 << 23;
inline constexpr uint64_t kMaxUninterpreted = 128;  // For one file.
inline constexpr uint64_t kMaxLabels = 256;         // Tags, metrics, and notes, of one checkpoint.
inline constexpr uint64_t kMaxNotesBytes = 64 * kKiB;
inline constexpr uint64_t kMaxHostBytes = 255;  // And for a user's name.

inline constexpr uint64_t kMaxCheckpointBytes = 64 * kTiB;
inline constexpr uint64_t kMaxManifestBytes = kGiB;
inline constexpr uint64_t kMaxMessageBytes = 4 * kMiB;
inline constexpr uint64_t kMaxChunkBytes = kMiB;

}  // namespace tensorkeep
