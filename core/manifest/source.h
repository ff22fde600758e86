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
  // In elements. Empty means the whole blob.
  std::optional<Box> box;
  // The type to cast to, in whose bytes `offset` counts. Unspecified means the blob's own.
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
  // Units [first, first + count) of the row-major order of `units`.
  Box units;
  uint64_t first;
  uint64_t count;

  uint64_t bytes() const;
};

// Without a size, the region runs to the end of the box.
StatusOr<Region> Resolve(const v1::Manifest& manifest, const Selection& from,
                         std::optional<uint64_t> size);

// Asks for as many bytes as `into` holds, which must be whole units.
struct Fill {
  Selection from;
  MutableBytes into;
};

// All methods are safe to call from several threads.
class Source {
 public:
  virtual ~Source() = default;

  // Passes CheckManifest.
  virtual const v1::Manifest& manifest() const = 0;

  // The order in which reading costs no conversion.
  virtual v1::ByteOrder natural_order() const = 0;

  // Many fills in one call may be much faster than one each. After an error, their contents are
  // unspecified.
  virtual Status Read(std::span<const Fill> fills, v1::ByteOrder order) const = 0;

  // The selected bytes, in the natural order, if they already lie in memory as one run. They stay
  // valid as long as the source does.
  virtual std::optional<Bytes> Borrow(const Selection& /*from*/, uint64_t /*size*/) const {
    return std::nullopt;
  }

  Status ReadOne(const Selection& from, MutableBytes into, v1::ByteOrder order) const {
    const Fill fill = {from, into};
    return Read({&fill, 1}, order);
  }
};

}  // namespace tensorkeep
