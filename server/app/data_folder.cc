#include "server/app/data_folder.h"

#include <algorithm>

#include "core/text.h"
#include "server/catalog/sqlite.h"
#include "server/objects/disk_store.h"
#include "server/segments/format.h"

namespace tensorkeep::server {
namespace {

constexpr std::string_view kFormatFile = "FORMAT";

Status CheckIsOursOrEmpty(Os& os, const Path& path) {
  TK_ASSIGN_OR_RETURN(std::vector<std::string> names, os.List(path));
  if (std::ranges::find(names, kFormatFile) != names.end()) return OkStatus();
  std::erase_if(
      names, [](const std::string& name) { return name == "lost+found" || name.starts_with('.'); });
  if (names.empty()) return OkStatus();
  return Error(StatusCode::kFailedPrecondition,
               "{} holds {} and is not a Tensorkeep folder; choose an empty or new one",
               path.string(), Quoted(names[0]));
}

Status CheckOrWriteFormat(File& file, const Path& path) {
  constexpr uint64_t kLongest = 64;
  const std::string ours = fmt::format("tensorkeep {}\n", kFormatVersion);
  TK_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  if (info.size == 0) {
    TK_RETURN_IF_ERROR(file.WriteAt(0, AsBytes(ours)));
    return file.Sync();
  }
  std::string found(std::min(info.size, kLongest), '\0');
  TK_RETURN_IF_ERROR(file.ReadAt(0, AsMutableBytes(found)));
  if (found == ours) return OkStatus();
  return Error(
      StatusCode::kFailedPrecondition,
      "{} is in the format {}, and this server reads \"tensorkeep {}\"; use a newer server",
      path.string(), Quoted(found.substr(0, found.find('\n'))), kFormatVersion);
}

}  // namespace

StatusOr<DataFolder> DataFolder::Open(Os& os, const Path& path) {
  TK_RETURN_IF_ERROR(MakeDirectories(os, path));
  TK_RETURN_IF_ERROR(CheckIsOursOrEmpty(os, path));
  DataFolder folder;
  TK_ASSIGN_OR_RETURN(folder.lock, os.Open(path / kFormatFile, OpenMode::kOpenOrCreate));
  TK_ASSIGN_OR_RETURN(const bool locked, folder.lock->TryLock());
  if (!locked)
    return Error(StatusCode::kFailedPrecondition, "{} is in use by another server", path.string());
  TK_RETURN_IF_ERROR(CheckOrWriteFormat(*folder.lock, path));
  TK_RETURN_IF_ERROR(os.SyncDirectory(path));

  TK_ASSIGN_OR_RETURN(folder.objects, OpenDiskStore(os, path / "objects"));
  TK_ASSIGN_OR_RETURN(folder.catalog, Catalog::Open([&](Access access) {
                        return ConnectToSqlite(os, path / "catalog.db", access);
                      }));
  TK_RETURN_IF_ERROR(os.SyncDirectory(path));
  return folder;
}

}  // namespace tensorkeep::server
