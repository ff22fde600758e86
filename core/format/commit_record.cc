#include "core/format/commit_record.h"

#include "core/base/limits.h"
#include "core/format/objects.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kCommitMagic = "TKCOMMIT";
constexpr uint32_t kCommitVersion = 2;
constexpr uint64_t kRecordHeadBytes = 368;
constexpr uint64_t kRecordSegmentBytes = 40;

uint64_t SizeOfRecord(uint32_t version, uint64_t segment_count) {
  const uint64_t expected_head = version == 1 ? 0 : Hash::kSize;
  return kRecordHeadBytes + segment_count * kRecordSegmentBytes + expected_head + Hash::kSize;
}

void AppendWord(std::string word, std::string& to) {
  word.resize(kMaxWordBytes, '\0');
  to += word;
}

std::string TakeWord(ByteReader& reader) {
  const std::string_view padded = AsText(reader.Take(kMaxWordBytes));
  return std::string(padded.substr(0, padded.find('\0')));
}

}  // namespace

uint64_t CommitRecord::EncodedSize(uint64_t segment_count) {
  return SizeOfRecord(kCommitVersion, segment_count);
}

std::string CommitRecord::Encode() const {
  std::string encoded;
  AppendSignature(kCommitMagic, encoded, expected_head ? kCommitVersion : 1);
  AppendLittle(static_cast<uint32_t>(segments.size()), encoded);
  encoded += checkpoint.Encode();
  AppendWord(project, encoded);
  AppendWord(run, encoded);
  AppendLittle(step, encoded);
  AppendLittle(sequence, encoded);
  AppendLittle(static_cast<uint64_t>(committed_ms), encoded);
  encoded += digest.Encode();
  encoded += manifest_object.Encode();
  AppendLittle(manifest_size, encoded);
  encoded += manifest_checksum.Encode();
  for (const SegmentLocation& segment : segments) {
    encoded += segment.object.Encode();
    AppendLittle(segment.size, encoded);
    AppendLittle(segment.index_size, encoded);
    encoded += segment.index_checksum.Encode();
  }
  if (expected_head) encoded += expected_head->Encode();
  return encoded + HashOf(AsBytes(encoded)).Encode();
}

StatusOr<CommitRecord> CommitRecord::Decode(Bytes encoded) {
  ByteReader sealed(encoded);
  const Bytes body = sealed.Take(SaturatingSub(encoded.size(), Hash::kSize));
  if (TakeHash(sealed) != HashOf(body)) return Damaged("it does not match its checksum");

  ByteReader reader(body);
  TK_ASSIGN_OR_RETURN(const uint32_t version, TakeSignature(kCommitMagic, reader, kCommitVersion));
  const auto segment_count = reader.TakeLittle<uint32_t>();
  if (encoded.size() != SizeOfRecord(version, segment_count))
    return Damaged("its size does not match its header");
  CommitRecord record{
      .checkpoint = TakeHash(reader),
      .project = TakeWord(reader),
      .run = TakeWord(reader),
      .step = reader.TakeLittle<uint64_t>(),
      .sequence = reader.TakeLittle<uint64_t>(),
      .committed_ms = static_cast<int64_t>(reader.TakeLittle<uint64_t>()),
      .digest = TakeHash(reader),
      .manifest_object = TakeHash(reader),
      .manifest_size = reader.TakeLittle<uint64_t>(),
      .manifest_checksum = TakeHash(reader),
  };
  for (uint32_t i = 0; i < segment_count; ++i) {
    record.segments.push_back({.object = TakeHash(reader),
                               .size = reader.TakeLittle<uint32_t>(),
                               .index_size = reader.TakeLittle<uint32_t>(),
                               .index_checksum = TakeHash(reader)});
  }
  if (version > 1) record.expected_head = TakeHash(reader);
  return record;
}

}  // namespace tensorkeep
