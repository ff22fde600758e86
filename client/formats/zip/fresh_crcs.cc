#include "client/formats/zip/fresh_crcs.h"

#include <algorithm>

#include "client/formats/io/reader.h"
#include "client/formats/zip/archive.h"

namespace tensorkeep::formats::zip {

Status CopyWithFreshCrcs(const PushedFilePtr& pushed, uint64_t start, uint64_t size,
                         Output& output) {
  constexpr uint64_t kCrcBytes = sizeof(uint32_t);
  TK_ASSIGN_OR_RETURN(const Archive archive, Archive::Read(PartOf(pushed, start, size)));
  std::vector<const Member*> changed;
  for (const Member& member : archive.members()) {
    if (pushed->HoldsValues(start + member.offset, start + member.offset + member.stored_size))
      changed.push_back(&member);
  }
  std::ranges::sort(changed, {}, &Member::offset);

  uint64_t position = 0;
  const auto copy_up_to = [&](uint64_t end) {
    if (end < position || end > size) return Invalid("the records of a zip archive overlap");
    pushed->CopyTo(output, start + std::exchange(position, end), start + end);
    return OkStatus();
  };
  // Where each CRC stands in the directory, and its number in the output.
  std::vector<std::pair<uint64_t, uint64_t>> in_directory;
  Reader reader(*archive.input(), "a zip record");
  for (const Member* member : changed) {
    const uint64_t end = member->offset + member->stored_size;
    // A local header is written before the values are known, so its CRC is zero, as in PyTorch's
    // files.
    TK_RETURN_IF_ERROR(copy_up_to(member->header_offset + kCrcInLocalHeader));
    output.AddPadding(kCrcBytes, '\0');
    position += kCrcBytes;
    TK_RETURN_IF_ERROR(copy_up_to(member->offset));
    output.BeginCrc();
    TK_RETURN_IF_ERROR(copy_up_to(end));
    const uint64_t crc = output.EndCrc();
    in_directory.emplace_back(member->entry_offset + kCrcInCentralEntry, crc);
    reader.Seek(end);
    if (reader.Text(kDescriptorMagic.size()) != kDescriptorMagic) continue;
    TK_RETURN_IF_ERROR(copy_up_to(end + kCrcInDescriptor));
    output.AddCrc(crc);
    position += kCrcBytes;
  }
  TK_RETURN_IF_ERROR(reader.status());
  std::ranges::sort(in_directory);
  for (const auto& [offset, crc] : in_directory) {
    TK_RETURN_IF_ERROR(copy_up_to(offset));
    output.AddCrc(crc);
    position += kCrcBytes;
  }
  return copy_up_to(size);
}

}  // namespace tensorkeep::formats::zip
