#include "core/os/os.h"

namespace tensorkeep {

StatusOr<std::unique_ptr<File>> OpenTemporary(Os& os) {
  std::error_code error;
  const Path folder = std::filesystem::temp_directory_path(error);
  if (error) return Invalid("TMPDIR names no folder for temporary files: {}", error.message());
  return os.Open(folder, OpenMode::kTemporary);
}

Status SyncDirectoryIfSupported(Os& os, const Path& directory) {
  const Status status = os.SyncDirectory(directory);
  return IsUnsupported(status) ? OkStatus() : status;
}

Status MakeDirectories(Os& os, const Path& path, DirectorySync sync) {
  const StatusOr<FileInfo> existing = os.Stat(path);
  if (existing.ok() && existing->kind != FileInfo::Kind::kDirectory) {
    return Invalid("{} is not a folder", path.string());
  }
  if (!absl::IsNotFound(existing.status())) return existing.status();

  const Path parent = path.has_parent_path() ? path.parent_path() : ".";
  if (parent == path) return existing.status();
  TK_RETURN_IF_ERROR(MakeDirectories(os, parent, sync));
  TK_RETURN_IF_ERROR(os.MakeDirectory(path));
  if (sync == DirectorySync::kLeftToCaller) return OkStatus();
  return sync == DirectorySync::kRequired ? os.SyncDirectory(parent)
                                          : SyncDirectoryIfSupported(os, parent);
}

}  // namespace tensorkeep
