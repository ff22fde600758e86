#include "client/formats/zip/archive.h"

#include <algorithm>
#include <numeric>

#include "client/formats/io/reader.h"
#include "client/formats/remedy.h"
#include "client/formats/zip/crc_check.h"
#include "client/formats/zip/inflate.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace tensorkeep::formats::zip {
namespace {

constexpr uint64_t kLocalHeaderBytes = 30;
constexpr uint64_t kEndBytes = 22;
constexpr uint64_t kLocatorBytes = 20;

Status Malformed(std::string_view detail) {
  return Invalid("the zip archive is damaged or cut short: {}", detail);
}

// Returns the offset of the end record. It may be followed by a comment, but seldom is, so the very
// end is tried first.
StatusOr<uint64_t> FindEnd(const Input& input) {
  for (const uint64_t window : {kEndBytes, kEndBytes + 0xFFFF}) {
    const uint64_t start = SaturatingSub(input.size(), window);
    TK_ASSIGN_OR_RETURN(const std::string tail, ReadUpTo(input, start, window));
    if (tail.size() < kEndBytes) break;
    const size_t found = tail.rfind(kEndMagic, tail.size() - kEndBytes);
    if (found != std::string::npos) return start + found;
  }
  return Invalid("the file is cut short: a zip archive ends with a directory, and this has none");
}

// Leaves the reader at the first entry, and returns how many there are.
StatusOr<uint64_t> SeekDirectory(Reader& reader, uint64_t end) {
  reader.Seek(end + 10);
  uint64_t count = reader.Number(2);
  reader.Skip(4);
  uint64_t start = reader.Number(4);
  reader.Skip(reader.Number(2));

  reader.Seek(SaturatingSub(end, kLocatorBytes));
  if (reader.Text(4) == kLocatorMagic) {
    reader.Skip(4);
    reader.Seek(reader.Number(8));
    if (reader.Text(4) != kEnd64Magic) return Malformed("its zip64 end record is missing");
    reader.Skip(28);
    count = reader.Number(8);
    reader.Skip(8);
    start = reader.Number(8);
  }
  reader.Seek(start);
  TK_RETURN_IF_ERROR(reader.status());
  // The limit is twice that on blobs, because some members are not tensors.
  if (count > 2 * kMaxBlobsAndViews)
    return Invalid("the zip archive has more members than the limit of {}", 2 * kMaxBlobsAndViews);
  return count;
}

void ReadZip64Sizes(const std::string& extra, Member& member) {
  for (ByteReader fields(AsBytes(extra)); fields.ok() && !fields.rest().empty();) {
    const auto id = fields.TakeLittle<uint16_t>();
    ByteReader body(fields.Take(fields.TakeLittle<uint16_t>()));
    if (id != kZip64Field) continue;
    for (uint64_t* number : {&member.size, &member.stored_size, &member.header_offset}) {
      if (*number == kOverflow) *number = body.TakeLittle<uint64_t>();
    }
  }
}

StatusOr<Member> ReadEntry(Reader& reader) {
  constexpr uint16_t kEncrypted = 1;
  // Deflate cannot compress by a greater ratio than this.
  constexpr uint64_t kMostInflation = 1032;
  Member member = {.entry_offset = reader.position()};
  if (reader.Text(4) != kCentralMagic) return Malformed("its directory is not where it should be");
  reader.Skip(4);
  const uint64_t flags = reader.Number(2);
  const uint64_t method = reader.Number(2);
  reader.Skip(4);
  member.crc = reader.Number(4);
  member.stored_size = reader.Number(4);
  member.size = reader.Number(4);
  const uint64_t name_size = reader.Number(2);
  const uint64_t extra_size = reader.Number(2);
  const uint64_t comment_size = reader.Number(2);
  reader.Skip(8);
  member.header_offset = reader.Number(4);
  member.name = reader.Text(name_size);
  ReadZip64Sizes(reader.Text(extra_size), member);
  reader.Skip(comment_size);
  TK_RETURN_IF_ERROR(reader.status());

  member.utf8 = (flags & kUtf8Flag) != 0;
  member.deflated = method == kDeflateMethod;
  if ((flags & kEncrypted) != 0) return Invalid("member {} is encrypted", Quoted(member.name));
  if (method != 0 && !member.deflated) {
    return Invalid("member {} is compressed by method {}; only deflate is read",
                   Quoted(member.name), method);
  }
  if (member.deflated ? member.size / kMostInflation > member.stored_size
                      : member.size != member.stored_size) {
    return Invalid("member {} declares {} bytes, which its {} stored bytes cannot give",
                   Quoted(member.name), member.size, member.stored_size);
  }
  return member;
}

// Sets each member's data offset. Only its local header tells how much padding precedes the data.
Status LocateData(const Input& input, std::vector<Member>& members) {
  std::vector<Member*> in_place;
  in_place.reserve(members.size());
  for (Member& member : members) in_place.push_back(&member);
  std::ranges::sort(in_place, {}, &Member::header_offset);
  Reader reader(input, "a zip header");
  for (uint64_t end = 0; Member* member : in_place) {
    if (member->header_offset < end)
      return Malformed(fmt::format("member {} overlaps another", Quoted(member->name)));
    reader.Seek(member->header_offset);
    const std::string magic = reader.Text(4);
    reader.Skip(22);
    const uint64_t name_size = reader.Number(2);
    member->offset = member->header_offset + kLocalHeaderBytes + name_size + reader.Number(2);
    TK_RETURN_IF_ERROR(reader.status());
    if (magic != kLocalMagic)
      return Malformed(fmt::format("member {} has no header", Quoted(member->name)));
    TK_RETURN_IF_ERROR(
        CheckRoom(input, member->offset, member->stored_size, "member " + Quoted(member->name)));
    end = member->offset + member->stored_size;
  }
  return OkStatus();
}

}  // namespace

std::string_view FirstName(std::string_view head) {
  if (!head.starts_with(kLocalMagic) || head.size() < kLocalHeaderBytes) return {};
  return head.substr(kLocalHeaderBytes, LoadLittle<uint16_t>(&AsBytes(head)[26]));
}

Archive::Archive(InputPtr input, std::vector<Member> members)
    : input_(std::move(input)), members_(std::move(members)), by_name_(members_.size()) {
  std::iota(by_name_.begin(), by_name_.end(), 0);
  std::ranges::sort(by_name_, {}, [&](uint32_t i) -> std::string_view { return members_[i].name; });
}

StatusOr<Archive> Archive::Read(InputPtr input) {
  TK_ASSIGN_OR_RETURN(const std::string start, ReadUpTo(*input, 0, 2));
  if (!kLocalMagic.starts_with(start))
    return Suggest(Remedy::kStoreOpaque,
                   Invalid("its name suggests a zip archive, but it is in no known format"));
  TK_ASSIGN_OR_RETURN(const uint64_t end, FindEnd(*input));
  Reader reader(*input, "the zip directory");
  TK_ASSIGN_OR_RETURN(const uint64_t count, SeekDirectory(reader, end));
  std::vector<Member> members;
  while (members.size() < count) {
    TK_ASSIGN_OR_RETURN(Member member, ReadEntry(reader));
    members.push_back(std::move(member));
  }
  TK_RETURN_IF_ERROR(LocateData(*input, members));

  Archive archive(std::move(input), std::move(members));
  const auto name = [&](uint32_t i) -> std::string_view { return archive.members_[i].name; };
  const auto twice = std::ranges::adjacent_find(archive.by_name_, {}, name);
  if (twice != archive.by_name_.end())
    return Invalid("the zip archive has two members named {}", Quoted(name(*twice)));
  return archive;
}

const Member* Archive::Find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(
      by_name_, name, {}, [&](uint32_t i) -> std::string_view { return members_[i].name; });
  return found != by_name_.end() && members_[*found].name == name ? &members_[*found] : nullptr;
}

InputPtr Archive::Open(const Member& member) const {
  InputPtr stored = PartOf(input_, member.offset, member.stored_size);
  return member.deflated ? Inflate(std::move(stored), member.size, member.name) : stored;
}

StatusOr<std::string> Archive::Load(const Member& member, uint64_t max_bytes) const {
  if (member.size > max_bytes) {
    return Invalid("member {} has {} bytes; the limit is {}", Quoted(member.name), member.size,
                   max_bytes);
  }
  return ReadUpTo(*Open(member), 0, member.size);
}

Archive Archive::Unpack(absl::FunctionRef<bool(const Member&)> choose) const {
  const auto unpacks = [&](const Member& member) { return member.deflated && choose(member); };
  if (std::ranges::none_of(members_, unpacks)) return {CheckCrcs(input_, members_), members_};

  std::vector<Member> members = members_;
  std::vector<InputPtr> parts;
  uint64_t end = 0;
  const auto add = [&](InputPtr part) {
    end += part->size();
    parts.push_back(std::move(part));
  };
  for (Member& member : members) {
    InputPtr data = PartOf(input_, member.offset, member.stored_size);
    if (unpacks(member)) {
      data = Open(member);
      member.deflated = false;
      member.stored_size = member.size;
    }
    member.header_offset = end;
    add(InputOf(LocalHeader(member, kUsualAlignment)));
    member.offset = end;
    add(std::move(data));
    add(InputOf(Descriptor(member)));
  }
  std::string directory;
  for (const Member& member : members) directory += CentralEntry(member);
  directory += EndRecords(members.size(), end, directory.size());
  add(InputOf(std::move(directory)));
  InputPtr unpacked = CheckCrcs(Join(std::move(parts)), members);
  return {std::move(unpacked), std::move(members)};
}

}  // namespace tensorkeep::formats::zip
