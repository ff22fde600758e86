#include "client/formats/protobuf/wire.h"

#include <algorithm>

#include "client/formats/io/packing.h"
#include "core/base/limits.h"

namespace tensorkeep::formats::protobuf {
namespace {

void FailAt(Reader& reader, uint64_t offset, std::string_view what) {
  reader.Fail(Invalid("the file is damaged, or of another format: at byte {}, {}", offset, what));
}

Field ReadField(Reader& reader) {
  Field field = {.tag_offset = reader.position()};
  const uint64_t tag = ReadVarint(reader);
  field.number = tag >> 3;
  field.wire = static_cast<Wire>(tag & 7);
  field.body.begin = reader.position();
  if (field.wire == Wire::kVarint && field.number != 0) {
    field.value = ReadVarint(reader);
  } else if (field.wire == Wire::kFixed32 || field.wire == Wire::kFixed64) {
    field.value = reader.Number(field.wire == Wire::kFixed32 ? 4 : 8);
  } else if (field.wire == Wire::kBytes) {
    const uint64_t size = ReadVarint(reader);
    field.body.begin = reader.position();
    reader.Skip(size);
  } else {
    FailAt(reader, field.tag_offset, "no protobuf field begins");
  }
  field.body.end = reader.position();
  return field;
}

}  // namespace

uint64_t ReadVarint(Reader& reader) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint64_t byte = reader.Byte();
    value |= (byte & 0x7F) << shift;
    if (byte < (shift == 63 ? 2 : 0x80)) return value;
  }
  FailAt(reader, reader.position(), "a number runs on past 64 bits");
  return 0;
}

Status ForEachField(Reader& reader, Span message, absl::FunctionRef<void(const Field&)> visit) {
  for (uint64_t next = message.begin; next < message.end && reader.ok();) {
    reader.Seek(next);
    const Field field = ReadField(reader);
    if (field.body.end > message.end) FailAt(reader, next, "a field runs past its message's end");
    if (reader.ok()) visit(field);
    next = field.body.end;
  }
  return reader.status();
}

std::string ReadName(Reader& reader, Span text) {
  reader.Seek(text.begin);
  return reader.Text(std::min(text.size(), kMaxNameBytes + 1));
}

void ReadIntegers(Reader& reader, const Field& field, std::vector<uint64_t>& to) {
  constexpr size_t kMost = 128;
  if (field.wire != Wire::kVarint && field.wire != Wire::kBytes) return;
  reader.Seek(field.body.begin);
  while (reader.position() < field.body.end && reader.ok() && to.size() < kMost)
    to.push_back(ReadVarint(reader));
}

std::string Tag(uint64_t number, Wire wire) {
  std::string tag;
  AppendVarint(number << 3 | static_cast<uint64_t>(wire), tag);
  return tag;
}

std::string VarintField(uint64_t number, uint64_t value) {
  std::string field = Tag(number, Wire::kVarint);
  AppendVarint(value, field);
  return field;
}

std::string BytesFieldHead(uint64_t number, uint64_t size) {
  std::string head = Tag(number, Wire::kBytes);
  AppendVarint(size, head);
  return head;
}

std::string BytesField(uint64_t number, std::string_view bytes) {
  return BytesFieldHead(number, bytes.size()).append(bytes);
}

}  // namespace tensorkeep::formats::protobuf
