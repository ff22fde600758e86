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

// Bytes of a region that lie side by side in one part.
struct PartRun {
  uint64_t part;
  // Within the part's own row-major bytes.
  uint64_t offset;
  uint64_t size;
  // Within the region's bytes.
  uint64_t position;
};

// Visits runs that cover the region exactly once, not necessarily in its order. The region's dtype
// must be that of the parts, and `find` is as Parts::Find. Fails if the parts leave a gap.
Status ForEachPartRun(absl::FunctionRef<std::vector<Parts::Part>(const Box&)> find,
                      const Region& region, absl::FunctionRef<Status(const PartRun&)> visit);

// Fills `into`, which has the region's size, with the region's dtype and the given order.
// `read_held` supplies regions of the blob as it is `held`. If there is no cast, it is called once,
// with `into` itself.
Status ReadAndConvert(absl::FunctionRef<Status(const Region&, MutableBytes)> read_held,
                      Encoding held, const Region& region, v1::ByteOrder order, MutableBytes into);

// As ReadAndConvert, from parts. Where the region is one run of one part, that is a single Read.
Status ReadRegion(Parts& parts, Encoding held, const Region& region, v1::ByteOrder order,
                  MutableBytes into);

}  // namespace tensorkeep
