// Which stored chunk each of a writer's chunks may be a delta from.
//
//   1. A chunk's counterpart is the same chunk of the same shard of the save's base checkpoint. If
//      that is a delta, its own base takes its place, so a read never touches more than two chunks.
//   2. Deltas grow as a run moves away from their base. Once the last one was larger than the
//      average of the base and all its deltas, a new base is cheaper, and the chunk gets none.
//   3. A delta keeps all of the object that holds its base. So the objects must be worth keeping;
//      see ChooseHolders.
#pragma once

#include <map>
#include <set>

#include <absl/container/flat_hash_map.h>

#include "server/checkpoints/stored/stored_checkpoint.h"

namespace tensorkeep::server {

// Chooses the objects that may be kept for the bases in them. `used_bytes` has, for each, the plain
// size of the chunks that need it. The best used come first, until together they would take over
// twice `plain_bytes`. One that is used for less than a sixteenth of its size is never chosen.
StatusOr<std::set<Hash>> ChooseHolders(ObjectStore& objects,
                                       const std::map<Hash, uint64_t>& used_bytes,
                                       uint64_t plain_bytes);

// Immutable, and safe to share between threads.
class DeltaBases {
 public:
  struct Candidate {
    // Has the counts of the deltas so far.
    DeltaLink link;
    // The size of the counterpart if that is a delta, and otherwise 0.
    uint32_t last_delta_bytes;
  };

  // Reads the indexes that hold the counterparts of this writer's chunks, and no chunk. A damaged
  // manifest or index gives no bases.
  static StatusOr<std::shared_ptr<const DeltaBases>> Choose(Store& store, StoredCheckpoint& base,
                                                            const Layout& layout, uint32_t writer);

  // Returns null if the chunk must be stored by itself.
  const Candidate* Find(const Plan::Chunk& chunk) const;
  // The objects that the writer's deltas may keep.
  const std::set<Hash>& holders() const { return holders_; }

  uint64_t MemoryBytes() const;

 private:
  // By the chunk's number in the plan.
  absl::flat_hash_map<uint64_t, Candidate> candidates_;
  std::set<Hash> holders_;
};

}  // namespace tensorkeep::server
