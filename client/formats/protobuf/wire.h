// Walking and writing protobuf messages field by field. Generated code would forget where each
// field lies, hold it in memory, and stop at 2 GiB.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>

#include "client/formats/io/reader.h"

namespace tensorkeep::formats::protobuf {

enum class Wire : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

// Bytes [begin, end) of the file.
struct Span {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
};

struct Field {
  uint64_t number;
  Wire wire;
  uint64_t tag_offset;
  // The bytes of a number, or those that follow the length of a length-delimited field.
  Span body;
  // The value of a varint or a fixed-width field.
  uint64_t value = 0;

  bool IsBytes(uint64_t wanted) const { return number == wanted && wire == Wire::kBytes; }
  bool IsVarint(uint64_t wanted) const { return number == wanted && wire == Wire::kVarint; }
};

uint64_t ReadVarint(Reader& reader);

// Visits each field of the message. Stops at the reader's first error, and returns it. `visit` may
// move the reader, or make it fail.
Status ForEachField(Reader& reader, Span message, absl::FunctionRef<void(const Field&)> visit);

// Reads a short string such as a name. It stops after kMaxNameBytes + 1 bytes, so that a longer
// name still fails the check of its length.
std::string ReadName(Reader& reader, Span text);

// Appends what an occurrence of a repeated integer field holds, packed or not, up to 128 in all.
void ReadIntegers(Reader& reader, const Field& field, std::vector<uint64_t>& to);

std::string Tag(uint64_t number, Wire wire);
std::string VarintField(uint64_t number, uint64_t value);
// Returns the tag and length that precede the `size` bytes of a length-delimited field.
std::string BytesFieldHead(uint64_t number, uint64_t size);
std::string BytesField(uint64_t number, std::string_view bytes);

}  // namespace tensorkeep::formats::protobuf
