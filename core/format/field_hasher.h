// Hashing a sequence of fields, each encoded as docs/stored-format.md says under "Digest".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/hash.h"
#include "core/tensor/box.h"

namespace tensorkeep {

class FieldHasher {
 public:
  FieldHasher& Number(uint64_t number) {
    AppendLittle(number, bytes_);
    return *this;
  }
  FieldHasher& Numbers(DimsView numbers) {
    Number(numbers.size());
    for (const uint64_t number : numbers) Number(number);
    return *this;
  }
  FieldHasher& Text(std::string_view text) {
    Number(text.size()).bytes_ += text;
    return *this;
  }
  FieldHasher& Checksum(const Hash& hash) {
    bytes_ += hash.Encode();
    return *this;
  }
  Hash Finish() const { return HashOf(AsBytes(bytes_)); }

 private:
  std::string bytes_;
};

}  // namespace tensorkeep
