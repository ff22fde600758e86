// Reading zip archives, as PyTorch and NumPy write them, with each member's place in the file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>

#include "client/formats/io/input.h"
#include "client/formats/zip/headers.h"

namespace tensorkeep::formats::zip {

// Returns the first member's name, or as much of it as `head` holds. Returns "" if `head` is not
// the start of an archive.
std::string_view FirstName(std::string_view head);

class Archive {
 public:
  // Reads the central directory, and checks that the members lie within the input and do not
  // overlap.
  static StatusOr<Archive> Read(InputPtr input);

  const InputPtr& input() const { return input_; }
  // Returns the members in the directory's order.
  const std::vector<Member>& members() const { return members_; }
  // Returns the member with this name, or null.
  const Member* Find(std::string_view name) const;

  // Returns a member's uncompressed bytes as an input.
  InputPtr Open(const Member& member) const;
  // Reads a member's uncompressed bytes into memory. Refuses a member larger than `max_bytes`.
  StatusOr<std::string> Load(const Member& member, uint64_t max_bytes) const;

  // Returns an archive with the same members, in which those that `choose` accepts are not
  // deflated. If none of them was, the bytes are unchanged. Reading the result checks each
  // uncompressed member's CRC once all of it has been read.
  Archive Unpack(absl::FunctionRef<bool(const Member&)> choose) const;

 private:
  Archive(InputPtr input, std::vector<Member> members);

  InputPtr input_;
  std::vector<Member> members_;
  std::vector<uint32_t> by_name_;
};

}  // namespace tensorkeep::formats::zip
