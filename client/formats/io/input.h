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

  // Fills `into`. The range must lie within the input.
  virtual Status ReadAt(uint64_t offset, MutableBytes into) const = 0;

 private:
  const uint64_t size_;
};

using InputPtr = std::shared_ptr<const Input>;

InputPtr InputOf(std::string bytes);
InputPtr InputOf(std::unique_ptr<File> file, uint64_t size);

// Returns a range of `whole` as an input. The range must lie within `whole`.
InputPtr PartOf(InputPtr whole, uint64_t offset, uint64_t size);

// Returns the concatenation of the parts.
InputPtr Join(std::vector<InputPtr> parts);

// Returns an error saying that the file is cut short, unless the range lies within it. `what` names
// the range in the error.
Status CheckRoom(const Input& file, uint64_t offset, uint64_t size, std::string_view what);

// Reads up to `size` bytes from `offset`, stopping at the end of the input.
StatusOr<std::string> ReadUpTo(const Input& input, uint64_t offset, uint64_t size);

}  // namespace tensorkeep::formats
