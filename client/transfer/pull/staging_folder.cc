#include "client/transfer/pull/staging_folder.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/base/hash.h"
#include "core/os/host.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kStagingPrefix = ".tensorkeep-";
constexpr std::string_view kStagingSuffix = ".partial";
constexpr std::string_view kLockName = "lock";
constexpr std::string_view kOutputName = "output";

// Returns the name prefix of the staging folders made under this kernel and through this mount.
// Pulls with the same prefix are sure to see each other's locks.
StatusOr<std::string> LocalPrefix(Os& os, const Path& parent) {
  static const std::string kBoot = [] {
    const std::string boot = BootId();
    return boot.empty() ? RandomHash().Hex() : boot;
  }();
  TK_ASSIGN_OR_RETURN(const FileInfo info, os.Stat(parent));
  const std::string mount = fmt::format("{} {}", kBoot, info.device);
  return fmt::format("{}{:016x}-", kStagingPrefix, HashOf(AsBytes(mount)).low);
}

bool IsLink(const Path& path) {
  std::error_code error;
  return std::filesystem::is_symlink(path, error);
}

// Whether nothing at or below `path` has been modified since `unix_ms`. Returns false on finding a
// symbolic link, since a pull makes none.
bool IsUnchangedSince(Os& os, const Path& path, int64_t unix_ms) {
  const StatusOr<FileInfo> info = os.Stat(path);
  if (!info.ok() || IsLink(path) || info->modified_ns / 1'000'000 >= unix_ms) return false;
  if (info->kind != FileInfo::Kind::kDirectory) return true;
  const StatusOr<std::vector<std::string>> names = os.List(path);
  return names.ok() && std::ranges::all_of(*names, [&](const std::string& name) {
           return IsUnchangedSince(os, path / name, unix_ms);
         });
}

bool IsAbandoned(Os& os, const Path& folder, bool is_local) {
  constexpr int64_t kDayMs = 24 * 60 * 60 * 1000;
  if (IsLink(folder) || IsLink(folder / kLockName)) return false;
  const bool is_stale = IsUnchangedSince(os, folder, os.NowUnixMs() - kDayMs);
  // A pull creates its output only after it has taken the lock, or has removed a lock file that it
  // could not lock. So these checks, in this order, never mistake a starting pull for a dead one.
  if (!is_stale && !(is_local && os.Stat(folder / kOutputName).ok())) return false;
  if (!os.Stat(folder / kLockName).ok()) return is_stale;
  const StatusOr<std::unique_ptr<File>> lock = os.Open(folder / kLockName, OpenMode::kOpenOrCreate);
  return lock.ok() && (*lock)->TryLock().value_or(is_stale);
}

}  // namespace

StatusOr<std::unique_ptr<StagingFolder>> StagingFolder::Create(Os& os, const Path& parent) {
  TK_ASSIGN_OR_RETURN(const std::string prefix, LocalPrefix(os, parent));
  const Path path = parent / fmt::format("{}{:016x}{}", prefix, RandomHash().low, kStagingSuffix);
  TK_RETURN_IF_ERROR(os.MakeDirectory(path));
  std::unique_ptr<StagingFolder> folder(new StagingFolder(os, path));

  // The set-group-ID bit stays, so that the output still gets the group of a shared folder.
  TK_ASSIGN_OR_RETURN(const FileInfo info, os.Stat(path));
  if (const Status hidden = os.SetMode(path, (info.mode & S_ISGID) | S_IRWXU);
      !IsUnsupported(hidden))
    TK_RETURN_IF_ERROR(hidden);

  TK_ASSIGN_OR_RETURN(folder->lock_, os.Open(path / kLockName, OpenMode::kOpenOrCreate));
  if (!folder->lock_->TryLock().value_or(false)) {
    folder->lock_.reset();
    TK_RETURN_IF_ERROR(os.Remove(path / kLockName));
  }
  return folder;
}

StagingFolder::~StagingFolder() {
  // NFS cannot remove a folder while a file in it is open.
  lock_.reset();
  os_.Remove(path_).IgnoreError();
}

Path StagingFolder::output() const { return path_ / kOutputName; }

void RemoveAbandonedStaging(Os& os, const Path& parent) {
  const StatusOr<std::string> local_prefix = LocalPrefix(os, parent);
  const StatusOr<std::vector<std::string>> names = os.List(parent);
  if (!local_prefix.ok() || !names.ok()) return;
  for (const std::string& name : *names) {
    if (name.starts_with(kStagingPrefix) && name.ends_with(kStagingSuffix) &&
        IsAbandoned(os, parent / name, name.starts_with(*local_prefix)))
      os.Remove(parent / name).IgnoreError();
  }
}

}  // namespace tensorkeep
