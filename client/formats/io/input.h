// Bytes that can be read at any offset: a file, a part of one, or what a part of one decodes to.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/os/os.h"

namespace tensorkeep::formats {

// Safe to use from several threads.
class Input {
 public:
  explicit Input(uint64_t size) : size_(size) {}
  virtual ~Input() = default;

  uint64_t size() const { return size_; }

  // Requires a range within the size.
  virtual Status ReadAt(uint64_t offset, MutableBytes into) const = 0;

 private:
  const uint64_t size_;
};

using InputPtr = std::shared_ptr<const Input>;

InputPtr InputOf(std::string bytes);
InputPtr InputOf(std::unique_ptr<File> file, uint64_t size);

// Requires a range within `whole`.
InputPtr PartOf(InputPtr whole, uint64_t offset, uint64_t size);

// One after another.
InputPtr Join(std::vector<InputPtr> parts);

// Says that the file is cut short, if it ends before `what` does.
Status CheckRoom(const Input& file, uint64_t offset, uint64_t size, std::string_view what);

// As many of the `size` bytes from `offset` as there are.
StatusOr<std::string> ReadUpTo(const Input& input, uint64_t offset, uint64_t size);

}  // namespace tensorkeep::formats
