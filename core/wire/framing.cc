#include "core/wire/framing.h"

#include <optional>

#include "tensorkeep/v1/read.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::wire {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

constexpr uint64_t kDataField = v1::WriteRequest::kDataFieldNumber;
static_assert(kDataField == v1::ReadResponse::kDataFieldNumber);
constexpr uint64_t kDataTag = kDataField << 3 | kLengthDelimited;

void AppendVarint(uint64_t value, std::string& to) {
  for (; value >= 0x80; value >>= 7) to.push_back(static_cast<char>(value | 0x80));
  to.push_back(static_cast<char>(value));
}

std::optional<uint64_t> TakeVarint(PayloadReader& reader, int bits) {
  uint64_t value = 0;
  for (int shift = 0; shift < bits && reader.left() > 0; shift += 7) {
    const auto byte = std::to_integer<uint64_t>(reader.Next(1)[0]);
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// Moves the next field from `reader` into `split`. Returns false if the field is malformed.
bool TakeField(PayloadReader& reader, SplitMessage& split) {
  // As in protobuf, a tag or a length has five bytes at most, and a tag loses its bits beyond 32.
  const std::optional<uint32_t> tag = TakeVarint(reader, 32);
  if (!tag) return false;
  const uint64_t type = *tag & 7;
  std::string head;
  AppendVarint(*tag, head);

  uint64_t size = 0;
  if (type == kVarint || type == kLengthDelimited) {
    const std::optional<uint64_t> number = TakeVarint(reader, type == kVarint ? 64 : 32);
    if (!number) return false;
    AppendVarint(*number, head);
    if (type == kLengthDelimited) size = *number;
  } else if (type == kFixed64 || type == kFixed32) {
    size = type == kFixed64 ? 8 : 4;
  } else {
    return false;
  }
  if (size > reader.left()) return false;

  if (*tag == kDataTag) {
    split.data.clear();  // In protobuf, the last occurrence wins.
    for (; size > 0; size -= split.data.back().size()) split.data.push_back(reader.Next(size));
  } else {
    split.other_fields += head;
    split.other_fields.resize(split.other_fields.size() + size);
    reader.CopyTo(AsMutableBytes(split.other_fields).last(size));
  }
  return true;
}

}  // namespace

std::string DataFieldPrefix(uint64_t size) {
  std::string prefix;
  AppendVarint(kDataTag, prefix);
  AppendVarint(size, prefix);
  return prefix;
}

StatusOr<SplitMessage> SplitDataField(const Payload& serialized) {
  SplitMessage split;
  PayloadReader reader(serialized);
  while (reader.left() > 0) {
    if (!TakeField(reader, split)) return Invalid("a message is not valid protobuf");
  }
  return split;
}

}  // namespace tensorkeep::wire
