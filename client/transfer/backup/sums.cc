#include "client/transfer/backup/sums.h"

#include <absl/strings/str_split.h>

#include "core/base/buffer_pool.h"
#include "core/manifest/check.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kSumsFile = "CHECKSUMS";

StatusOr<Hash> SumOfFile(Os& os, const Path& path) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, os.Open(path, OpenMode::kRead));
  TK_ASSIGN_OR_RETURN(const FileInfo info, file->Stat());
  // Evict the file before reading, to check the copy on the disk, and after, to spare the page
  // cache.
  file->DropCache();
  const PooledBuffer buffer(kMiB);
  FileSum sum;
  for (uint64_t offset = 0; offset < info.size; offset += kMiB) {
    const MutableBytes part = buffer.bytes().first(std::min(kMiB, info.size - offset));
    TK_RETURN_IF_ERROR(file->ReadAt(offset, part));
    sum.Add(part);
  }
  file->DropCache();
  return sum.Finish();
}

}  // namespace

StatusOr<SumsWriter> SumsWriter::Create(Os& os, const Path& backup) {
  TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file,
                      os.Open(backup / kSumsFile, OpenMode::kOpenOrCreate));
  return SumsWriter(std::move(file));
}

Status SumsWriter::Add(const std::string& path, const Hash& sum) {
  const std::string line = fmt::format("{} {}\n", sum.Hex(), path);
  return file_->WriteAt(std::exchange(size_, size_ + line.size()), AsBytes(line));
}

StatusOr<std::map<std::string, Hash>> FindSoundFiles(Os& os, const Path& backup) {
  std::map<std::string, Hash> sound;
  const StatusOr<std::unique_ptr<File>> list = os.Open(backup / kSumsFile, OpenMode::kRead);
  if (absl::IsNotFound(list.status())) return sound;
  TK_RETURN_IF_ERROR(list.status());
  TK_ASSIGN_OR_RETURN(const FileInfo info, (*list)->Stat());
  std::string text(info.size, '\0');
  TK_RETURN_IF_ERROR((*list)->ReadAt(0, AsMutableBytes(text)));

  // Skip a line that a crash has torn, or a file that cannot be read. The file is then fetched
  // again.
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::pair<std::string, std::string> entry = absl::StrSplit(line, absl::MaxSplits(' ', 1));
    const std::optional<Hash> listed = Hash::FromHex(entry.first);
    if (!listed || !CheckFilePath(entry.second).ok()) continue;
    if (const StatusOr<Hash> found = SumOfFile(os, backup / entry.second);
        found.ok() && *found == *listed)
      sound.emplace(entry.second, *listed);
  }
  return sound;
}

}  // namespace tensorkeep
