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

// The name of the first member, or as much of it as `head` has. Empty if `head` begins no archive.
std::string_view FirstName(std::string_view head);

class Archive {
 public:
  // Reads the directory. Members lie within the input and do not overlap.
  static StatusOr<Archive> Read(InputPtr input);

  const InputPtr& input() const { return input_; }
  // In the directory's order.
  const std::vector<Member>& members() const { return members_; }
  // Null if there is none.
  const Member* Find(std::string_view name) const;

  // A member's plain bytes.
  InputPtr Open(const Member& member) const;
  // All of them. Refuses more than `max_bytes`.
  StatusOr<std::string> Load(const Member& member, uint64_t max_bytes) const;

  // An archive with the same members, of which those chosen are not deflated. It is this one if
  // they already are not. Once all of a stored member has been read from it, its CRC is checked.
  Archive Unpack(absl::FunctionRef<bool(const Member&)> choose) const;

 private:
  Archive(InputPtr input, std::vector<Member> members);

  InputPtr input_;
  std::vector<Member> members_;
  std::vector<uint32_t> by_name_;
};

}  // namespace tensorkeep::formats::zip
