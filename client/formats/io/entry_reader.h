// Reading a blob or a view a window at a time, in time that grows only with its size.
#pragma once

#include <mutex>
#include <vector>

#include "client/formats/io/input.h"
#include "core/manifest/parts.h"
#include "core/manifest/view.h"

namespace tensorkeep::formats {

// Each window of a large transposed view takes a little from everywhere in its blob. So the blob
// is read once, as tiles of the view, into a temporary file. Safe to use from several threads.
class EntryReader {
 public:
  // Whether the entry is such a view. For any other, this class adds nothing to ReadEntries.
  static bool IsScattered(const Entry& entry);

  // The source must outlive the reader.
  EntryReader(const Source& source, Entry entry) : source_(source), entry_(std::move(entry)) {}

  // From byte `offset` of the entry's row-major values, cast to `dtype` unless it is unspecified.
  Status Read(uint64_t offset, MutableBytes into, v1::ByteOrder order,
              v1::Dtype dtype = v1::DTYPE_UNSPECIFIED) const;

 private:
  Status CopyTiles() const;

  const Source& source_;
  const Entry entry_;
  mutable std::once_flag once_;
  mutable Status copied_;
  mutable InputPtr copy_;
  mutable std::vector<Parts::Part> tiles_;  // An id is an offset in the copy.
};

}  // namespace tensorkeep::formats
