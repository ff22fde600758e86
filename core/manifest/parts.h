// Assembling any region of a blob from the boxes in which it is held.
#pragma once

#include <cstdint>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/manifest/source.h"
#include "core/tensor/box.h"

namespace tensorkeep {

// The pieces in which one blob is held: disjoint boxes of units, each in row-major order.
class Parts {
 public:
  struct Part {
    uint64_t id;
    Box units;
  };

  virtual ~Parts() = default;

  // Returns every part that intersects `units`, and possibly others.
  virtual std::vector<Part> Find(const Box& units) = 0;

  // Reads from a part's own row-major bytes.
  virtual Status Read(uint64_t id, uint64_t offset, MutableBytes into) = 0;
};

struct Encoding {
  v1::Dtype dtype;
  v1::ByteOrder order;
};

// Bytes of a region that are contiguous in one part.
struct PartRun {
  uint64_t part;
  // The run's offset within the part's row-major bytes.
  uint64_t offset;
  uint64_t size;
  // The run's offset within the region's bytes.
  uint64_t position;
};

// Visits runs that cover the region exactly once, in no particular order. The region's dtype must
// be that of the parts. `find` has the contract of Parts::Find. Fails if the parts leave a gap.
Status ForEachPartRun(absl::FunctionRef<std::vector<Parts::Part>(const Box&)> find,
                      const Region& region, absl::FunctionRef<Status(const PartRun&)> visit);

// Fills `into`, which must have the region's size, with values in the region's dtype and in
// `order`. `read_held` supplies regions of the blob in the encoding `held`. If no cast is needed,
// it is called once, directly on `into`.
Status ReadAndConvert(absl::FunctionRef<Status(const Region&, MutableBytes)> read_held,
                      Encoding held, const Region& region, v1::ByteOrder order, MutableBytes into);

// Like ReadAndConvert, but reads from `parts`. A region that is contiguous in one part, and needs
// no cast, takes a single Read.
Status ReadRegion(Parts& parts, Encoding held, const Region& region, v1::ByteOrder order,
                  MutableBytes into);

}  // namespace tensorkeep
