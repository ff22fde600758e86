// Reading a blob or a view a window at a time, in time that grows only with its size.
#pragma once

#include <mutex>
#include <vector>

#include "client/formats/io/input.h"
#include "core/manifest/parts.h"
#include "core/manifest/view.h"

namespace tensorkeep::formats {

// Reads the values of one entry. Each window of a large transposed view needs bytes from all over
// its blob. For such a view, the reader fetches the blob once and copies it, as tiles, into a
// temporary file. Safe to use from several threads.
class EntryReader {
 public:
  // Whether the entry needs the temporary file. For any other entry, Read just calls ReadEntries.
  static bool IsScattered(const Entry& entry);

  // The source must outlive the reader.
  EntryReader(const Source& source, Entry entry) : source_(source), entry_(std::move(entry)) {}

  // Fills `into` from byte `offset` of the entry's row-major values, cast to `dtype` unless that is
  // unspecified.
  Status Read(uint64_t offset, MutableBytes into, v1::ByteOrder order,
              v1::Dtype dtype = v1::DTYPE_UNSPECIFIED) const;

 private:
  Status CopyTiles() const;

  const Source& source_;
  const Entry entry_;
  mutable std::once_flag once_;
  mutable Status copied_;
  mutable InputPtr copy_;
  mutable std::vector<Parts::Part> tiles_;  // A tile's id is its offset in `copy_`.
};

}  // namespace tensorkeep::formats
