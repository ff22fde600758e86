#include "client/transfer/pull/file_set.h"

#include <span>
#include <utility>
#include <vector>

#include "core/base/hash.h"

namespace tensorkeep {

namespace {

class FileSetMove {
 public:
  explicit FileSetMove(Os& os) : os_(os) {}

  Status SetAside(const Path& path) {
    const StatusOr<FileInfo> old = os_.Stat(path);
    if (absl::IsNotFound(old.status())) return OkStatus();
    TK_RETURN_IF_ERROR(old.status());
    if (old->kind == FileInfo::Kind::kDirectory) return OkStatus();
    return Rename(path, set_aside_.emplace_back(path.string() + suffix_));
  }

  Status Rename(const Path& from, const Path& to) {
    TK_RETURN_IF_ERROR(os_.Rename(from, to));
    renames_.emplace_back(from, to);
    return SyncDirectoryIfSupported(os_, to.parent_path());
  }

  // An old file that cannot be removed only takes space.
  void RemoveOldFiles() {
    for (const Path& path : set_aside_) os_.Remove(path).IgnoreError();
  }

  // Returns `error`, with the way to the old files if they could not be put back.
  Status Undo(const Status& error) {
    for (; !renames_.empty(); renames_.pop_back()) {
      const auto& [from, to] = renames_.back();
      // The main file goes back last, and must not reach the disk before the others.
      if (!os_.Rename(to, from).ok() || !SyncDirectoryIfSupported(os_, from.parent_path()).ok())
        break;
    }
    if (renames_.empty() || set_aside_.empty()) return error;
    return Error(error.code(), "{}; old files are still there, under names that end in {}",
                 MessageOf(error), suffix_);
  }

 private:
  Os& os_;
  const std::string suffix_ = ".replaced-" + RandomHash().Hex().substr(0, 8);
  std::vector<Path> set_aside_;
  std::vector<std::pair<Path, Path>> renames_;
};

}  // namespace

Status MoveFileSet(Os& os, const Path& from, const Path& destination, const Recipe& recipe) {
  FileSetMove move(os);
  const auto move_all = [&] {
    TK_RETURN_IF_ERROR(move.SetAside(destination));
    for (const OutputFile& output_file : std::span(recipe.files).subspan(1)) {
      const Path path = destination.parent_path() / output_file.file.path();
      TK_RETURN_IF_ERROR(MakeDirectories(os, path.parent_path(), DirectorySync::kIfSupported));
      TK_RETURN_IF_ERROR(move.SetAside(path));
      TK_RETURN_IF_ERROR(move.Rename(from / output_file.file.path(), path));
    }
    return move.Rename(from / recipe.files[0].file.path(), destination);
  };
  if (const Status moved = move_all(); !moved.ok()) return move.Undo(moved);
  move.RemoveOldFiles();
  return OkStatus();
}

}  // namespace tensorkeep
