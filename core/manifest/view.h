// Reading blobs and views from a Source, which itself reads only blobs.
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

// Checks a selection of a blob or a view. The region's box is in the units of the entry itself.
StatusOr<Region> Resolve(const v1::Manifest& manifest, const EntrySelection& from,
                         std::optional<uint64_t> size);

// Returns the same bytes as a selection of the entry's blob, if they lie there as they are.
std::optional<Selection> AsSelectionOfBlob(const v1::Manifest& manifest,
                                           const EntrySelection& from);

// Like Source::Read, for blobs and views. A view is read as its logical values in row-major order.
// Uses a bounded amount of scratch memory. The fills in `direct` are carried out along with these.
Status ReadEntries(const Source& source, std::span<const EntryFill> fills, v1::ByteOrder order,
                   std::vector<Fill> direct = {});

}  // namespace tensorkeep
