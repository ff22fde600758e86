#include "tests/fuzz/files.h"

#include <algorithm>

#include <zlib.h>

#include "client/formats/format.h"
#include "client/formats/zip/archive.h"
#include "client/transfer/file_source.h"
#include "client/transfer/pull/recipe.h"
#include "client/transfer/pull/stream_output.h"
#include "core/manifest/check.h"
#include "core/manifest/view.h"
#include "core/tensor/dtype.h"
#include "tests/fuzz/targets.h"

namespace tensorkeep::fuzz {
namespace {

namespace zip = formats::zip;

constexpr std::string_view kPartMark = "\n@@";
constexpr std::string_view kFolder = "/memory";

std::string_view TakeUntil(std::string_view mark, std::string_view& rest) {
  const std::string_view taken = rest.substr(0, rest.find(mark));
  rest.remove_prefix(std::min(taken.size() + mark.size(), rest.size()));
  return taken;
}

// A deflate stream of one block, which holds its bytes as they are.
std::string AsDeflated(std::string_view bytes) {
  std::string stream = "\x01";
  AppendLittle(static_cast<uint16_t>(bytes.size()), stream);
  AppendLittle(static_cast<uint16_t>(~bytes.size()), stream);
  return stream.append(bytes);
}

zip::Member AppendMember(std::string_view name, std::string_view bytes, bool deflated,
                         std::string& archive) {
  const std::string stored = deflated ? AsDeflated(bytes) : std::string(bytes);
  zip::Member member = {.name = std::string(name),
                        .deflated = deflated,
                        .crc = static_cast<uint32_t>(
                            crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size())),
                        .size = bytes.size(),
                        .stored_size = stored.size(),
                        .header_offset = archive.size()};
  archive += zip::LocalHeader(member, 1) + stored + zip::Descriptor(member);
  return member;
}

void AppendDirectory(const std::vector<zip::Member>& members, std::string& archive) {
  const uint64_t start = archive.size();
  for (const zip::Member& member : members) archive += zip::CentralEntry(member);
  archive += zip::EndRecords(members.size(), start, archive.size() - start);
}

// A push reads a member's values only as it sends them.
bool IsDamagedMember(const Status& status) {
  const std::string_view message = MessageOf(status);
  return message.find("CRC-32") != std::string_view::npos ||
         message.find("flate") != std::string_view::npos;
}

bool HasDeflatedMember(const std::string& file) {
  const StatusOr<zip::Archive> archive = zip::Archive::Read(formats::InputOf(file));
  return archive.ok() && std::ranges::any_of(archive->members(), &zip::Member::deflated);
}

// Splits each file as a diff does. That may be refused.
Status ListLeftovers(const Source& source) {
  for (const formats::PushedFilePtr& pushed : formats::PushedFile::AllOf(source)) {
    const formats::Format* format = formats::FormatNamed(pushed->file().format());
    if (format == nullptr || format->find_leftovers == nullptr) continue;
    if (Status status = format->find_leftovers(pushed).status(); IsFinding(status)) return status;
  }
  return OkStatus();
}

Status CheckComesBack(const Source& source, const MemoryFolder& folder) {
  TK_RETURN_IF_ERROR(ReadEnds(source));
  TK_RETURN_IF_ERROR(ListLeftovers(source));
  const auto pulled = PullBytes(source, {.order = v1::BYTE_ORDER_UNSPECIFIED});
  if (absl::IsResourceExhausted(pulled.status())) return OkStatus();
  TK_RETURN_IF_ERROR(pulled.status());
  for (int i = 0; const std::string& bytes : *pulled) {
    const std::string& pushed = folder.files().at(source.manifest().files(i++).path());
    if (bytes != pushed && !HasDeflatedMember(pushed)) return Invalid("its bytes differ");
  }
  return OkStatus();
}

}  // namespace

std::string Part(std::string_view label, std::string_view bytes) {
  return fmt::format("{}\n{}{}", label, bytes, kPartMark);
}

std::string PartsOfZip(std::string_view name, const std::string& file) {
  const StatusOr<zip::Archive> archive = zip::Archive::Read(formats::InputOf(file));
  if (!archive.ok()) return "";
  std::string parts;
  for (const zip::Member& member : archive->members()) {
    parts += Part(fmt::format("{}{}{}", name, member.deflated ? '*' : '|', member.name),
                  archive->Load(member, kMostBytesRead).value_or(""));
  }
  return parts;
}

class MemoryFolder::HeldFile final : public File {
 public:
  explicit HeldFile(Bytes bytes) : bytes_(bytes) {}

  Status ReadAt(uint64_t offset, MutableBytes into) override {
    if (!FitsWithin(offset, into.size(), bytes_.size())) return Finding("reads stay within a file");
    CopyBytes(bytes_.subspan(offset, into.size()), into);
    return OkStatus();
  }
  StatusOr<FileInfo> Stat() override {
    return FileInfo{.kind = FileInfo::Kind::kFile, .size = bytes_.size()};
  }

  Status WriteAt(uint64_t /*offset*/, Bytes /*bytes*/) override { return ReadOnly(); }
  Status Allocate(uint64_t /*size*/) override { return ReadOnly(); }
  Status Truncate(uint64_t /*size*/) override { return ReadOnly(); }
  Status Sync() override { return ReadOnly(); }
  void DropCache() override {}
  bool IsCached(uint64_t /*offset*/) override { return true; }
  StatusOr<bool> TryLock() override { return ReadOnly(); }

 private:
  const Bytes bytes_;
};

MemoryFolder::MemoryFolder(std::string_view input) {
  std::map<std::string, std::vector<zip::Member>> archives;
  while (!input.empty()) {
    std::string_view bytes = TakeUntil(kPartMark, input);
    const std::string_view label = TakeUntil("\n", bytes);
    const std::string name(label.substr(0, label.find_first_of("#|*")));
    if (name.find('/') != std::string::npos || !CheckFilePath(name).ok()) continue;
    std::string& file = files_[name];
    const std::string_view how = label.substr(name.size());
    if (how.starts_with('|') || how.starts_with('*')) {
      archives[name].push_back(AppendMember(how.substr(1), bytes, how[0] == '*', file));
    } else {
      if (!how.empty()) AppendLittle(uint64_t{bytes.size()}, file);
      file += bytes;
    }
  }
  for (const auto& [name, members] : archives) {
    std::string& file = files_[name];
    AppendDirectory(members, file);
    // The metadata states the length, which should stay right when a member grows or shrinks.
    if (name.ends_with(".distcp")) file.resize(RoundUp(file.size(), 2 * kKiB));
  }
}

StatusOr<std::unique_ptr<Source>> MemoryFolder::Push() {
  return OpenPath(files_.size() == 1 ? Path(kFolder) / files_.begin()->first : kFolder,
                  {.source_dtypes = {{"bf16*", v1::DTYPE_BFLOAT16}}}, *this);
}

StatusOr<std::unique_ptr<File>> MemoryFolder::Open(const Path& path, OpenMode mode) {
  if (mode != OpenMode::kRead) return ReadOnly();
  const std::string_view whole = path.native();
  if (!whole.starts_with(kFolder)) return Finding("paths stay within the folder");
  const auto found = files_.find(std::string(whole.substr(kFolder.size() + 1)));
  if (found == files_.end()) return NotFound("there is no {}", whole);
  return std::make_unique<HeldFile>(AsBytes(found->second));
}

StatusOr<FileInfo> MemoryFolder::Stat(const Path& path) {
  if (path.native() == kFolder) return FileInfo{.kind = FileInfo::Kind::kDirectory};
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, Open(path, OpenMode::kRead));
  return file->Stat();
}

StatusOr<std::vector<std::string>> MemoryFolder::List(const Path& /*directory*/) {
  std::vector<std::string> names;
  names.reserve(files_.size());
  for (const auto& [name, bytes] : files_) names.push_back(name);
  return names;
}

StatusOr<std::vector<std::string>> PullBytes(const Source& source, const OutputOptions& options) {
  Status too_large = Error(StatusCode::kResourceExhausted, "it is too large to pull");
  uint64_t total = 0;
  for (const Entry& entry : ListEntries(source.manifest())) total += entry.bytes;
  for (const v1::FileRange& range : source.manifest().file_ranges())
    total += std::max(range.size(), range.packing().size());
  if (total > kMostBytesRead) return too_large;

  TK_ASSIGN_OR_RETURN(const Recipe recipe, MakeRecipe(source, "", options));
  std::vector<std::string> files;
  for (const OutputFile& file : recipe.files) {
    if (file.output.size() > kMostBytesRead) return too_large;
    std::string& bytes = files.emplace_back();
    TK_RETURN_IF_ERROR(StreamOutput(source, file.output, [&](Bytes part) {
      bytes += AsText(part);
      return OkStatus();
    }));
  }
  return files;
}

Status ReadEnds(const Source& source) {
  constexpr uint64_t kMostEntries = 64;
  constexpr uint64_t kMostUnits = 64;
  const v1::Manifest& manifest = source.manifest();
  std::vector<Entry> entries;
  entries.reserve(manifest.blobs_size() + manifest.views_size());
  for (uint32_t i = 0; i < BlobCount(manifest); ++i) entries.push_back(EntryOf(manifest, i));
  for (const v1::View& view : manifest.views()) entries.push_back(EntryOf(view));
  for (size_t i = 0; i < entries.size(); i += DivideUp(entries.size(), kMostEntries)) {
    const Entry& entry = entries[i];
    std::vector<std::byte> end(std::min(entry.bytes, kMostUnits * InfoOf(entry.dtype).unit_bytes));
    std::vector<EntryFill> fills = {{{entry}, end}};
    if (entry.bytes > end.size())
      fills.push_back({{.entry = entry, .offset = entry.bytes - end.size()}, end});
    TK_RETURN_IF_ERROR(ReadEntries(source, fills, v1::BYTE_ORDER_LITTLE));
  }
  return OkStatus();
}

Status PullInOtherForms(const Source& source, size_t choice) {
  static const OutputOptions kForms[] = {
      {.format = "safetensors", .lossy = true},
      {.format = "torch", .lossy = true, .order = v1::BYTE_ORDER_BIG},
      {.format = "gguf", .lossy = true},
      {.format = "npz", .lossy = true},
      {.format = "caffe2", .lossy = true},
      {.only = {"*"}, .lossy = true},
      {.cast = v1::DTYPE_FLOAT16, .lossy = true},
      {.lossy = true, .max_shard_bytes = 16},
      {.order = v1::BYTE_ORDER_BIG, .little_pickles = true},
  };
  const auto& files = source.manifest().files();
  const bool is_big = !files.empty() && files[0].byte_order() == v1::BYTE_ORDER_BIG;
  const OutputOptions turned = {.lossy = true,
                                .order = is_big ? v1::BYTE_ORDER_LITTLE : v1::BYTE_ORDER_BIG};
  for (const OutputOptions& options : {turned, kForms[choice % std::size(kForms)]}) {
    if (Status status = PullBytes(source, options).status(); IsFinding(status)) return status;
  }
  return OkStatus();
}

Status FuzzFiles(std::string_view input) {
  MemoryFolder folder(input);
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Source> source, folder.Push());
  if (!CheckManifest(source->manifest()).ok()) return Finding("a source's manifest is valid");
  Status status = CheckComesBack(*source, folder);
  if (status.ok()) return PullInOtherForms(*source, input.size());
  if (IsDamagedMember(status)) return status;
  return Finding(
      fmt::format("an accepted file can be read and reassembled: {}", MessageOf(status)));
}

}  // namespace tensorkeep::fuzz
