// Reading entries, of which views are the hard case, from a Source that knows only blobs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/manifest/manifest.h"
#include "core/manifest/source.h"
#include "core/tensor/box.h"

namespace tensorkeep {

// Whether the view is its whole blob under another name.
bool IsAlias(const v1::View& view, const v1::Blob& blob);

Dims StridesOf(const v1::View& view);

bool CanNegate(v1::Dtype dtype);

// Like a Selection, for a blob or a view.
struct EntrySelection {
  Entry entry;
  std::optional<Box> box;
  v1::Dtype dtype = v1::DTYPE_UNSPECIFIED;
  uint64_t offset = 0;
};

struct EntryFill {
  EntrySelection from;
  MutableBytes into;
};

// As Resolve does for blobs. The region's box is in the units of the entry itself.
StatusOr<Region> Resolve(const v1::Manifest& manifest, const EntrySelection& from,
                         std::optional<uint64_t> size);

// Gives views their logical values, row-major. Needs a bounded amount of memory besides.
Status ReadEntries(const Source& source, std::span<const EntryFill> fills, v1::ByteOrder order);

}  // namespace tensorkeep
