// The records of a zip archive. They are written byte for byte as PyTorch writes them, because its
// loader may compute where each member lies in place of looking it up.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorkeep::formats::zip {

inline constexpr std::string_view kLocalMagic = "PK\x03\x04";
inline constexpr std::string_view kDescriptorMagic = "PK\x07\x08";
inline constexpr std::string_view kCentralMagic = "PK\x01\x02";
inline constexpr std::string_view kEnd64Magic = "PK\x06\x06";
inline constexpr std::string_view kLocatorMagic = "PK\x06\x07";
inline constexpr std::string_view kEndMagic = "PK\x05\x06";

// This value in a 32-bit field means that the real one is in the zip64 extra field.
inline constexpr uint64_t kOverflow = 0xFFFFFFFF;
inline constexpr uint16_t kZip64Field = 1;
inline constexpr uint16_t kUtf8Flag = 0x800;
inline constexpr uint16_t kDeflateMethod = 8;
inline constexpr uint64_t kUsualAlignment = 64;
inline constexpr char kPaddingByte = 'Z';

// Where the CRC stands within a local header, a descriptor and a central entry.
inline constexpr size_t kCrcInLocalHeader = 14;
inline constexpr size_t kCrcInDescriptor = 4;
inline constexpr size_t kCrcInCentralEntry = 16;

struct Member {
  std::string name;
  bool utf8 = true;
  bool deflated = false;
  uint32_t crc = 0;
  uint64_t size = 0;
  uint64_t stored_size = 0;
  // The offsets in the archive of the member's local header and of its data.
  uint64_t header_offset = 0;
  uint64_t offset = 0;
  // The offset of the member's entry in the central directory. Only Archive::Read sets this.
  uint64_t entry_offset = 0;
};

// Returns the local header, padded so that the data begins at a multiple of `alignment`.
std::string LocalHeader(const Member& member, uint64_t alignment);
// Returns the data descriptor, which follows the data, or "" for an empty member.
std::string Descriptor(const Member& member);
std::string CentralEntry(const Member& member);
std::string EndRecords(uint64_t count, uint64_t directory_offset, uint64_t directory_size);

}  // namespace tensorkeep::formats::zip
