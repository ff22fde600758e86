#include "server/journal/record.h"

#include <vector>

#include <absl/strings/str_split.h>

#include "core/base/quantity.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

constexpr std::string_view kJournalMagic = "TKJOURNL";
constexpr uint32_t kJournalVersion = 2;
// The most that protobuf can parse.
constexpr uint64_t kMaxRecordBytes = INT32_MAX;

std::string EncodeSpan(const RevisionSpan& span) {
  std::string encoded;
  AppendLittle(span.since, encoded);
  AppendLittle(span.last.number, encoded);
  return encoded + span.last.nonce.Encode();
}

StatusOr<v1::JournalRecord> DecodeRecord(const RevisionSpan& span, Bytes encoded) {
  ByteReader sealed(encoded);
  const Bytes body = sealed.Take(SaturatingSub(encoded.size(), Hash::kSize));
  if (TakeHash(sealed) != HashOf(body)) return Damaged("it does not match its checksum");
  ByteReader reader(body);
  TK_RETURN_IF_ERROR(TakeSignature(kJournalMagic, reader, kJournalVersion).status());
  const std::string expected = EncodeSpan(span);
  if (AsText(reader.Take(expected.size())) != expected) return Damaged("it has another's name");
  v1::JournalRecord record;
  if (!record.ParseFromArray(reader.rest().data(), static_cast<int>(reader.rest().size())))
    return Damaged("it is malformed");
  return record;
}

}  // namespace

std::optional<RevisionSpan> RevisionSpan::OfObject(std::string_view name) {
  const std::vector<std::string> parts = absl::StrSplit(std::string(name), absl::ByAnyChar("-."));
  if (parts.size() != 4) return std::nullopt;
  const RevisionSpan span = {
      ParseUnsigned(parts[1]).value_or(0),
      {ParseUnsigned(parts[0]).value_or(0), Hash::FromHex(parts[2]).value_or(Hash())}};
  return span.since < span.last.number && span.ObjectName() == name ? std::optional(span)
                                                                    : std::nullopt;
}

std::string RevisionSpan::ObjectName() const {
  return fmt::format("{:016}-{:016}-{}.record", last.number, since, last.nonce.Hex());
}

Status WriteRecord(ObjectStore& folder, const RevisionSpan& span, const v1::JournalRecord& record) {
  if (record.ByteSizeLong() > kMaxRecordBytes - kKiB)
    return Error(StatusCode::kInternal, "the labels exceed the journal's limit of 2 GiB");
  std::string encoded;
  AppendSignature(kJournalMagic, encoded, kJournalVersion);
  encoded += EncodeSpan(span);
  record.AppendToString(&encoded);
  encoded += HashOf(AsBytes(encoded)).Encode();
  return folder.Replace(span.ObjectName(), AsBytes(encoded));
}

StatusOr<v1::JournalRecord> ReadRecord(ObjectStore& folder, const RevisionSpan& span) {
  const std::string name = span.ObjectName();
  TK_ASSIGN_OR_RETURN(const uint64_t size, SizeOfObject(folder, name));
  if (size > kMaxRecordBytes) return Damaged("{} is too large for a record", name);
  TK_ASSIGN_OR_RETURN(const std::string encoded, ReadObject(folder, name, 0, size));
  StatusOr<v1::JournalRecord> record = DecodeRecord(span, AsBytes(encoded));
  return record.ok() ? std::move(record) : Annotate(record.status(), name);
}

}  // namespace tensorkeep::server
