// Assembling any region of a blob from the boxes in which it is held.
#pragma once

#include <cstdint>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/manifest/source.h"
#include "core/tensor/box.h"

namespace tensorkeep {

// One blob as its holder keeps it: disjoint boxes of units, each row-major.
class Parts {
 public:
  struct Part {
    uint64_t id;
    Box units;
  };

  virtual ~Parts() = default;

  // At least those parts that intersect `units`.
  virtual std::vector<Part> Find(const Box& units) = 0;

  // Reads from a part's own row-major bytes.
  virtual Status Read(uint64_t id, uint64_t offset, MutableBytes into) = 0;
};

struct Encoding {
  v1::Dtype dtype;
  v1::ByteOrder order;
};

// Fills `into`, which has the region's size, casting and converting from how the parts are `held`.
// Where the region is one run of one part, that is a single Read straight into `into`.
Status ReadRegion(Parts& parts, Encoding held, const Region& region, v1::ByteOrder order,
                  MutableBytes into);

}  // namespace tensorkeep
