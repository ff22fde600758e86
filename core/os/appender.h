// Writing a file front to back at the speed of the disk.
#pragma once

#include <cstdint>
#include <future>
#include <memory>

#include "core/base/buffer_pool.h"
#include "core/os/os.h"

namespace tensorkeep {

// Writes a new file sequentially with direct I/O. The caller fills one buffer while the other is
// being written. Not thread-safe.
class Appender {
 public:
  // The most that Reserve can be asked for.
  static constexpr uint64_t kMaxReserveBytes = 2 * kMiB;

  // Creates the file, with room for `max_size` bytes. Reserving beyond that size is an error.
  static StatusOr<std::unique_ptr<Appender>> Create(Os& os, const Path& path, uint64_t max_size);

  // Returns memory in which to build the next `size` bytes. Advance appends them to the file.
  StatusOr<MutableBytes> Reserve(uint64_t size);
  void Advance(uint64_t size) { filled_ += size; }

  Status Append(Bytes bytes);

  // Writes the rest and syncs the file, but not its directory. Without this call, the destructor
  // leaves a partial file behind.
  Status Finish();

 private:
  Appender(std::unique_ptr<File> file, uint64_t max_size);

  Status AwaitWrite() { return write_.valid() ? write_.get() : OkStatus(); }

  const std::unique_ptr<File> file_;
  const uint64_t max_size_;
  PooledBuffer filling_;
  PooledBuffer writing_;
  uint64_t offset_ = 0;  // The file offset at which `filling_` starts.
  uint64_t filled_ = 0;
  // Declared last, so that its destructor waits for the write before the file and the buffers are
  // destroyed.
  std::future<Status> write_;
};

}  // namespace tensorkeep
