// A pool of large buffers. They are reused because faulting in fresh memory is slower than the
// disk.
#pragma once

#include <cstddef>
#include <memory>

#include "core/base/bytes.h"

namespace tensorkeep {

// A buffer with unspecified contents, aligned for direct I/O. The destructor returns it to a
// process-wide pool, which keeps a bounded amount of idle memory. Callers must bound how many
// buffers they hold.
class PooledBuffer {
 public:
  PooledBuffer() = default;
  explicit PooledBuffer(size_t size);

  MutableBytes bytes() const { return {memory_.get(), memory_ ? size_ : 0}; }

 private:
  struct Recycle {
    size_t capacity;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Recycle> memory_{nullptr, Recycle{0}};
  size_t size_ = 0;
};

}  // namespace tensorkeep
