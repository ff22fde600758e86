// Anything that a checkpoint can be read from: memory, files, or a server.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/tensor/box.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

namespace v1 {
class Slice;
}

// Where a read begins: at byte `offset` of the row-major bytes of a box of a blob.
struct Selection {
  uint32_t blob = 0;
  // The box, in elements. If unset, the whole blob is selected.
  std::optional<Box> box;
  // The dtype to cast to, or unspecified for the blob's own. `offset` counts bytes of this dtype.
  v1::Dtype dtype = v1::DTYPE_UNSPECIFIED;
  uint64_t offset = 0;

  Selection Advanced(uint64_t bytes) const { return {blob, box, dtype, offset + bytes}; }
};

Selection SelectionOf(const v1::Slice& slice);
Selection SelectionOf(const v1::FileRange& range);
void SetSlice(const Selection& from, uint64_t size, v1::Slice& slice);

// A selection that has been checked against its manifest.
struct Region {
  uint32_t blob;
  v1::Dtype dtype;
  // The region is units [first, first + count) of this box, in row-major order.
  Box units;
  uint64_t first;
  uint64_t count;

  uint64_t bytes() const;
};

// Checks a selection against the manifest and converts it to units. If `size` is unset, the region
// runs to the end of the box.
StatusOr<Region> Resolve(const v1::Manifest& manifest, const Selection& from,
                         std::optional<uint64_t> size);
StatusOr<Region> Resolve(const v1::Manifest& manifest, const v1::Slice& slice);

// A request to fill `into` from a selection. `into` must hold a whole number of units.
struct Fill {
  Selection from;
  MutableBytes into;
};

// A readable checkpoint. All methods are safe to call from several threads.
class Source {
 public:
  virtual ~Source() = default;

  // Returns the manifest, which must be valid.
  virtual const v1::Manifest& manifest() const = 0;

  // Returns the byte order in which reads need no conversion.
  virtual v1::ByteOrder natural_order() const = 0;

  // Carries out the fills, with values in `order`. One call with many fills may be much faster than
  // one call for each. After an error, the contents of the buffers are unspecified.
  virtual Status Read(std::span<const Fill> fills, v1::ByteOrder order) const = 0;

  // Returns the selected bytes without copying them, in the natural order, if they are already
  // contiguous in memory. They stay valid as long as the source does.
  virtual std::optional<Bytes> Borrow(const Selection& /*from*/, uint64_t /*size*/) const {
    return std::nullopt;
  }

  Status ReadOne(const Selection& from, MutableBytes into, v1::ByteOrder order) const {
    const Fill fill = {from, into};
    return Read({&fill, 1}, order);
  }
};

}  // namespace tensorkeep
