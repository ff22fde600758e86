#include "client/formats/zip/writer.h"

namespace tensorkeep::formats::zip {

void Writer::Begin(const Member& member) {
  Member& placed = written_.emplace_back(member).member;
  placed.header_offset = output_.size();
  const std::string header = LocalHeader(placed, alignment_);
  const size_t unpadded = header.find_last_not_of(kPaddingByte) + 1;
  output_.Add(std::string_view(header).substr(0, unpadded));
  output_.AddPadding(header.size() - unpadded, kPaddingByte);
}

void Writer::AddRecord(std::string_view record, size_t crc_at, const Written& of) {
  if (of.crc && !record.empty()) {
    output_.Add(record.substr(0, crc_at));
    output_.AddCrc(*of.crc);
    record.remove_prefix(crc_at + sizeof(uint32_t));
  }
  output_.Add(record);
}

void Writer::Add(const Member& like, absl::FunctionRef<void(Output&)> fill) {
  Begin({.name = like.name, .utf8 = like.utf8, .size = like.size, .stored_size = like.size});
  output_.BeginCrc();
  fill(output_);
  written_.back().crc = output_.EndCrc();
  AddRecord(Descriptor(written_.back().member), kCrcInDescriptor, written_.back());
}

void Writer::Add(Member like, std::string_view bytes) {
  like.size = bytes.size();
  Add(like, [&](Output& output) { output.Add(bytes); });
}

void Writer::Copy(const Member& member, const PushedFile& pushed, uint64_t start) {
  Begin(member);
  pushed.CopyTo(output_, start + member.offset, start + member.offset + member.stored_size);
  output_.Add(Descriptor(written_.back().member));
}

Output Writer::Finish() {
  const uint64_t start = output_.size();
  for (const Written& written : written_)
    AddRecord(CentralEntry(written.member), kCrcInCentralEntry, written);
  output_.Add(EndRecords(written_.size(), start, output_.size() - start));
  return std::move(output_);
}

}  // namespace tensorkeep::formats::zip
