#include "server/app/data_folder.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/format/objects.h"
#include "server/catalog/sqlite/connection.h"

namespace tensorkeep::server {
namespace {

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

// Syncs the folder's ancestors, since whoever created them, such as a failed start, may not have.
// Errors are ignored, since some may be inaccessible to this user.
void SyncFoldersAbove(Os& os, const Path& path) {
  for (Path folder = std::filesystem::absolute(path); folder.has_relative_path();) {
    folder = folder.parent_path();
    os.SyncDirectory(folder).IgnoreError();
  }
}

Status CheckOrWriteFormat(Os& os, File& file, const Path& path) {
  constexpr uint64_t kLongest = 64;
  TK_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  std::string found(std::min(info.size, kLongest), '\0');
  TK_RETURN_IF_ERROR(file.ReadAt(0, AsMutableBytes(found)));
  if (found == FormatFileText()) return OkStatus();
  // A power loss during the first start can leave the file at its full size, but filled with zeros.
  const bool is_new = found.find_first_not_of('\0') == std::string::npos;
  if (is_new) SyncFoldersAbove(os, path);
  // Upgrading from version 1 changes one byte, so a power loss leaves either the old text or the
  // new. The catalog has its own schema version, and migrates afterwards in one transaction.
  if (is_new || found == FormatFileText(1)) {
    TK_RETURN_IF_ERROR(file.WriteAt(0, AsBytes(FormatFileText())));
    return file.Sync();
  }
  return Error(
      StatusCode::kFailedPrecondition,
      "{} is in the format {}, and this server reads \"tensorkeep {}\"; use a newer server",
      path.string(), Quoted(found.substr(0, found.find('\n'))), kFormatVersion);
}

}  // namespace

Status PrepareDataFolder(Os& os, const Path& path) {
  TK_RETURN_IF_ERROR(MakeDirectories(os, path));
  return CheckIsOursOrEmpty(os, path);
}

StatusOr<std::unique_ptr<File>> LockDataFolder(Os& os, const Path& path) {
  TK_ASSIGN_OR_RETURN(std::unique_ptr<File> lock,
                      os.Open(path / kFormatFile, OpenMode::kOpenOrCreate));
  TK_ASSIGN_OR_RETURN(const bool locked, lock->TryLock());
  if (!locked)
    return Error(StatusCode::kFailedPrecondition, "{} is in use by another server", path.string());
  TK_RETURN_IF_ERROR(CheckOrWriteFormat(os, *lock, path));
  TK_RETURN_IF_ERROR(os.SyncDirectory(path));
  return lock;
}

Status CloseToOthers(Os& os, const Path& path) {
  const auto close = [&](const Path& each) -> Status {
    TK_ASSIGN_OR_RETURN(const FileInfo info, os.Stat(each));
    return (info.mode & 077) == 0 ? OkStatus() : os.SetMode(each, info.mode & 0700);
  };
  // A mounted volume often belongs to root, and then only its entries' permissions can be changed.
  const bool is_closed = close(path).ok();
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, os.List(path));
  Status within;
  for (const std::string& name : names) {
    if (name != "lost+found" && !name.starts_with('.')) within.Update(close(path / name));
  }
  return is_closed ? OkStatus() : within;
}

Status PrepareSpool(Os& os, const Path& path) {
  // Refuse a folder that holds a store. If it were ignored, jobs would be told that their runs are
  // new.
  if (os.Stat(path / kFormatFile).ok()) {
    return Error(StatusCode::kFailedPrecondition,
                 "{} holds a store that these settings would hide; give --data another folder, and "
                 "move its checkpoints with `tensorkeep-server migrate`",
                 path.string());
  }
  TK_RETURN_IF_ERROR(MakeDirectories(os, path));
  // Spool files have no names, so the spool may be a shared folder like /tmp. Restrict only a
  // folder that is empty and not world-writable.
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, os.List(path));
  TK_ASSIGN_OR_RETURN(const FileInfo info, os.Stat(path));
  if (names.empty() && (info.mode & 002) == 0) CloseToOthers(os, path).IgnoreError();
  return os.Open(path, OpenMode::kTemporary).status();
}

// The witness moves last, so that a server refuses whatever a crash leaves of the old catalog.
Status MoveCatalog(Os& os, const Path& from, const Path& to) {
  const std::string database(kCatalogFile);
  for (const std::string& name :
       {database, database + "-wal", database + "-journal", std::string(kWitnessFile)}) {
    const Status moved = os.Rename(from / name, to / name);
    if (absl::IsNotFound(moved)) continue;
    TK_RETURN_IF_ERROR(moved);
    TK_RETURN_IF_ERROR(os.SyncDirectory(to));
    TK_RETURN_IF_ERROR(os.SyncDirectory(from));
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
