// Reading ranges of a file that never changes, through the page cache or past it.
#pragma once

#include <memory>
#include <optional>

#include "core/base/buffer_pool.h"
#include "core/os/os.h"

namespace tensorkeep {

enum class CacheUse : uint8_t {
  // Read through the page cache, and so fill it.
  kFill,
  // Use direct I/O, unless the file is cached already. That is faster for bytes that are read only
  // once, and evicts nothing.
  kBypass,
};

// Ranges need no alignment. Those that follow one another are fetched together, if they are small
// or bypass the cache. Not thread-safe.
class RangeReader {
 public:
  // `os` must outlive the reader.
  static StatusOr<RangeReader> Open(Os& os, const Path& path);

  uint64_t size() const { return size_; }

  // Fills `into`. Returns OUT_OF_RANGE if the file ends first.
  Status ReadAt(uint64_t offset, MutableBytes into, CacheUse use);

 private:
  RangeReader(Os& os, Path path, std::unique_ptr<File> file, uint64_t size)
      : os_(&os), path_(std::move(path)), cached_(std::move(file)), size_(size) {}

  // Returns the file for direct I/O, or null if the file is better read from the cache.
  File* DirectFile(uint64_t offset);
  // Fetches whole blocks from `file` into the buffer, beginning with the one that has `offset`.
  // Returns false if that fails.
  bool Fetch(File& file, uint64_t offset, uint64_t size, uint64_t most_bytes);

  Os* os_;
  Path path_;
  std::unique_ptr<File> cached_;
  // Chosen at the first read that may bypass the cache.
  std::optional<std::unique_ptr<File>> direct_;
  uint64_t size_;

  // The buffer holds the file's bytes from `buffer_start_` up to `buffer_end_`.
  PooledBuffer buffer_;
  uint64_t buffer_start_ = 0;
  uint64_t buffer_end_ = 0;
};

}  // namespace tensorkeep
