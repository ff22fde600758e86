// Turns the chunks of a save into their differences from what its writer saved before.
#pragma once

#include <optional>

#include "client/lib/save/reuse.h"
#include "core/format/delta.h"
#include "core/format/planned_segment.h"

namespace tensorkeep {

// Not thread-safe.
class DifferenceMaker {
 public:
  struct Difference {
    uint64_t size;
    Base::Place base;
  };

  // `previous` has the upload's indexes for its blobs. The arguments must outlive the maker.
  DifferenceMaker(const Source& previous, const Base& base) : previous_(previous), base_(base) {}

  // Encodes into `out` the difference of the chunk at `place`, whose canonical bytes are `bytes`.
  // Returns nothing unless the base has the chunk's previous bytes, and over half is saved.
  std::optional<Difference> Make(const PlannedChunk& chunk, Base::Place place, Bytes bytes,
                                 MutableBytes out);

 private:
  const Source& previous_;
  const Base& base_;
  DeltaEncoder encoder_;
};

}  // namespace tensorkeep
