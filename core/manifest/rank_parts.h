// Cuts a manifest down to what one rank of a job needs in order to restore its state.
#pragma once

#include <vector>

#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// A rank's part has no shards, since a reader asks for slices. If a job of the same size saved the
// state, it also lacks other ranks' values for the keys that this rank has. docs/protocol.md says
// what stands in their place.
struct RankPart {
  v1::Manifest manifest;
  // Empty if the part has all blobs. Otherwise, the index that each has in the whole manifest.
  std::vector<uint32_t> blob_indexes;
};

// An index of a manifest, with which the cost of a part follows that part's size. Immutable.
class RankParts {
 public:
  // The manifest must be checked.
  explicit RankParts(const v1::Manifest& manifest);

  // `manifest` must be the one that was indexed.
  RankPart For(const v1::Manifest& manifest, uint32_t rank, uint32_t world_size) const;

  uint64_t MemoryBytes() const;

 private:
  class Pruner;

  // For each node of the state tree, the position after its last descendant.
  std::vector<uint32_t> ends_;
  // The blobs and the views that the tree does not refer to, which belong to every part.
  std::vector<uint32_t> loose_blobs_;
  std::vector<uint32_t> loose_views_;
};

}  // namespace tensorkeep
