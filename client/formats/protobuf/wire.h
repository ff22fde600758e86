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
  // A number's own bytes, or those that follow a length.
  Span body;
  // Of a varint or a fixed field.
  uint64_t value = 0;

  bool IsBytes(uint64_t wanted) const { return number == wanted && wire == Wire::kBytes; }
  bool IsVarint(uint64_t wanted) const { return number == wanted && wire == Wire::kVarint; }
};

uint64_t ReadVarint(Reader& reader);

// Stops at the reader's first error, and returns it. `visit` may move the reader, and make it fail.
Status ForEachField(Reader& reader, Span message, absl::FunctionRef<void(const Field&)> visit);

// A name or the like. Of a longer one, only enough is read to be over the limit for names.
std::string ReadName(Reader& reader, Span text);

// Appends what an occurrence of a repeated integer field holds, packed or not, up to 128 in all.
void ReadIntegers(Reader& reader, const Field& field, std::vector<uint64_t>& to);

std::string Tag(uint64_t number, Wire wire);
std::string VarintField(uint64_t number, uint64_t value);
// All of the field but its `size` bytes.
std::string BytesFieldHead(uint64_t number, uint64_t size);
std::string BytesField(uint64_t number, std::string_view bytes);

}  // namespace tensorkeep::formats::protobuf
