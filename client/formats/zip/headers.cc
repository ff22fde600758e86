#include "client/formats/zip/headers.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "client/formats/io/reader.h"

namespace tensorkeep::formats::zip {
namespace {

// Encodes `magic` followed by little-endian (number, width) pairs. A number that is too large
// becomes all ones.
std::string Fields(std::string_view magic,
                   std::initializer_list<std::pair<uint64_t, size_t>> fields) {
  std::string record(magic);
  for (const auto& [number, width] : fields) {
    const uint64_t all_ones = ~uint64_t{0} >> (64 - 8 * width);
    AppendNumber(std::min(number, all_ones), width, v1::BYTE_ORDER_LITTLE, record);
  }
  return record;
}

bool IsLarge(const Member& member) {
  return std::max(member.size, member.stored_size) >= kOverflow;
}

std::string Zip64Extra(const Member& member) {
  std::string body;
  if (IsLarge(member)) body += Fields("", {{member.size, 8}, {member.stored_size, 8}});
  if (member.header_offset >= kOverflow) body += Fields("", {{member.header_offset, 8}});
  return body.empty() ? "" : Fields("", {{kZip64Field, 2}, {body.size(), 2}}) + body;
}

// Encodes the fields that local and central headers share: the version needed, the flags, the
// method and the time.
std::string SharedHeaderFields(const Member& member) {
  constexpr uint16_t kDescriptorFlag = 8;
  const uint64_t flags =
      (member.utf8 ? kUtf8Flag : 0) | (member.stored_size == 0 ? 0 : kDescriptorFlag);
  return Fields("", {{member.deflated ? 20 : 0, 2},
                     {flags, 2},
                     {member.deflated ? kDeflateMethod : 0, 2},
                     {0, 4}});
}

}  // namespace

std::string LocalHeader(const Member& member, uint64_t alignment) {
  constexpr uint64_t kFixedBytes = 30 + 4;
  std::string extra = Zip64Extra(member);
  const uint64_t unpadded = member.header_offset + kFixedBytes + member.name.size() + extra.size();
  const uint64_t padding = RoundUp(unpadded, alignment) - unpadded;
  extra += Fields("FB", {{padding, 2}}) + std::string(padding, kPaddingByte);
  return std::string(kLocalMagic) + SharedHeaderFields(member) +
         Fields("", {{0, 4}, {0, 8}, {member.name.size(), 2}, {extra.size(), 2}}) + member.name +
         extra;
}

std::string Descriptor(const Member& member) {
  if (member.stored_size == 0) return "";
  const size_t width = Zip64Extra(member).empty() ? 4 : 8;
  return Fields(kDescriptorMagic,
                {{member.crc, 4}, {member.stored_size, width}, {member.size, width}});
}

std::string CentralEntry(const Member& member) {
  const std::string extra = Zip64Extra(member);
  return Fields(kCentralMagic, {{0, 2}}) + SharedHeaderFields(member) +
         Fields("", {{member.crc, 4},
                     {IsLarge(member) ? kOverflow : member.stored_size, 4},
                     {IsLarge(member) ? kOverflow : member.size, 4},
                     {member.name.size(), 2},
                     {extra.size(), 2},
                     {0, 6},
                     {0, 4},
                     {member.header_offset, 4}}) +
         member.name + extra;
}

std::string EndRecords(uint64_t count, uint64_t directory_offset, uint64_t directory_size) {
  std::string end =
      Fields(kEndMagic,
             {{0, 4}, {count, 2}, {count, 2}, {directory_size, 4}, {directory_offset, 4}, {0, 2}});
  // NumPy recognizes an empty archive only if it starts with this record, so omit the zip64
  // records.
  if (count == 0) return end;
  return Fields(kEnd64Magic, {{44, 8},
                              {0x031E, 2},
                              {45, 2},
                              {0, 8},
                              {count, 8},
                              {count, 8},
                              {directory_size, 8},
                              {directory_offset, 8}}) +
         Fields(kLocatorMagic, {{0, 4}, {directory_offset + directory_size, 8}, {1, 4}}) + end;
}

}  // namespace tensorkeep::formats::zip
