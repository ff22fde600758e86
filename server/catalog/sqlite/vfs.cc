// The writer locks the database against other processes. So the locks between connections, and the
// WAL index that they share, can live in plain memory. https://sqlite.org/c3ref/io_methods.html has
// each method's contract.
#include "server/catalog/sqlite/vfs.h"

#include <array>
#include <deque>
#include <mutex>
#include <set>

#include "core/os/ballast.h"

namespace tensorkeep::server {
namespace {

thread_local Status first_vfs_error;

int CodeOf(const Status& status, int failure) {
  first_vfs_error.Update(status);
  if (status.ok()) return SQLITE_OK;
  return absl::IsResourceExhausted(status) ? SQLITE_FULL : failure;
}

struct VfsFile;

// A reader-writer lock: any number of files may share it, or one may hold it exclusively.
struct SharedLock {
  bool CanTake(const VfsFile* file, bool alone) const {
    return holders.size() == holders.count(file) || !(alone || exclusive);
  }
  void Take(const VfsFile* file, bool alone) {
    holders.insert(file);
    exclusive = alone;
  }

  std::set<const VfsFile*> holders;
  bool exclusive = false;
};

struct Vfs : sqlite3_vfs {
  Vfs(Os& system, const Path& path);
  Vfs(const Vfs&) = delete;
  Vfs& operator=(const Vfs&) = delete;
  ~Vfs() { sqlite3_vfs_unregister(this); }

  // On a full disk, takes the room from the ballast.
  Status Write(File& file, uint64_t offset, Bytes bytes) {
    Status status = file.WriteAt(offset, bytes);
    while (absl::IsResourceExhausted(status) && ballast.Shed())
      status = file.WriteAt(offset, bytes);
    return status;
  }

  Os& os;
  const Path database;
  const std::string name = fmt::format("tensorkeep-{:x}", reinterpret_cast<uintptr_t>(this));
  Ballast ballast;

  std::mutex mutex;  // Guards the members below.
  SharedLock database_lock;
  std::array<SharedLock, SQLITE_SHM_NLOCK> index_locks;
  std::deque<std::vector<std::byte>> index;
  std::set<const VfsFile*> index_users;
};

// Lives in memory that SQLite allocates.
struct VfsFile : sqlite3_file {
  int Read(MutableBytes into, uint64_t offset) const {
    const Status status = file->ReadAt(offset, into);
    if (!absl::IsOutOfRange(status)) return CodeOf(status, SQLITE_IOERR_READ);
    sqlite3_int64 size = 0;
    if (const int code = Size(size); code != SQLITE_OK) return code;
    std::ranges::fill(into, std::byte{0});
    const Status start =
        file->ReadAt(offset, into.first(std::min(into.size(), SaturatingSub(size, offset))));
    return start.ok() ? SQLITE_IOERR_SHORT_READ : CodeOf(start, SQLITE_IOERR_READ);
  }

  int Write(Bytes bytes, uint64_t offset) const {
    return CodeOf(vfs.Write(*file, offset, bytes), SQLITE_IOERR_WRITE);
  }

  int Sync() {
    Status status = file->Sync();
    if (status.ok() && !entry_is_synced) status = vfs.os.SyncDirectory(vfs.database.parent_path());
    entry_is_synced |= status.ok();
    if (sqlite3_int64 size = 0; status.ok() && is_database && Size(size) == SQLITE_OK)
      vfs.ballast.Refill(size);
    return CodeOf(status, SQLITE_IOERR_FSYNC);
  }

  int Size(sqlite3_int64& size) const {
    const StatusOr<FileInfo> info = file->Stat();
    if (info.ok()) size = static_cast<sqlite3_int64>(info->size);
    return CodeOf(info.status(), SQLITE_IOERR_FSTAT);
  }

  // With only one writer, the only levels that can conflict are SHARED and EXCLUSIVE.
  int SetLock(int level) const {
    const std::scoped_lock lock(vfs.mutex);
    const bool alone = level == SQLITE_LOCK_EXCLUSIVE;
    if (level == SQLITE_LOCK_NONE) {
      vfs.database_lock.holders.erase(this);
    } else {
      if (!vfs.database_lock.CanTake(this, alone)) return SQLITE_BUSY;
      vfs.database_lock.Take(this, alone);
    }
    return SQLITE_OK;
  }

  int LockIndex(int first, int count, int flags) const {
    const std::scoped_lock lock(vfs.mutex);
    const std::span<SharedLock> locks = std::span(vfs.index_locks).subspan(first, count);
    if ((flags & SQLITE_SHM_UNLOCK) != 0) {
      for (SharedLock& each : locks) each.holders.erase(this);
      return SQLITE_OK;
    }
    const bool alone = (flags & SQLITE_SHM_EXCLUSIVE) != 0;
    for (const SharedLock& each : locks) {
      if (!each.CanTake(this, alone)) return SQLITE_BUSY;
    }
    for (SharedLock& each : locks) each.Take(this, alone);
    return SQLITE_OK;
  }

  void* MapIndex(size_t region, size_t region_bytes, bool extend) const {
    const std::scoped_lock lock(vfs.mutex);
    vfs.index_users.insert(this);
    while (extend && vfs.index.size() <= region) vfs.index.emplace_back(region_bytes);
    return region < vfs.index.size() ? vfs.index[region].data() : nullptr;
  }

  void UnmapIndex() const {
    LockIndex(0, SQLITE_SHM_NLOCK, SQLITE_SHM_UNLOCK);
    const std::scoped_lock lock(vfs.mutex);
    vfs.index_users.erase(this);
    if (vfs.index_users.empty()) vfs.index.clear();
  }

  Vfs& vfs;
  const std::unique_ptr<File> file;
  const bool is_database;
  bool entry_is_synced = false;
};

VfsFile& Ours(sqlite3_file* file) { return *static_cast<VfsFile*>(file); }
Vfs& Ours(sqlite3_vfs* vfs) { return *static_cast<Vfs*>(vfs); }

constexpr sqlite3_io_methods kFileMethods = {
    .iVersion = 2,
    .xClose =
        [](sqlite3_file* file) {
          Ours(file).SetLock(SQLITE_LOCK_NONE);
          std::destroy_at(&Ours(file));
          return SQLITE_OK;
        },
    .xRead =
        [](sqlite3_file* file, void* into, int size, sqlite3_int64 offset) {
          return Ours(file).Read(MutableBytes(static_cast<std::byte*>(into), size), offset);
        },
    .xWrite =
        [](sqlite3_file* file, const void* bytes, int size, sqlite3_int64 offset) {
          return Ours(file).Write(Bytes(static_cast<const std::byte*>(bytes), size), offset);
        },
    .xTruncate =
        [](sqlite3_file* file, sqlite3_int64 size) {
          return CodeOf(Ours(file).file->Truncate(size), SQLITE_IOERR_TRUNCATE);
        },
    .xSync = [](sqlite3_file* file, int) { return Ours(file).Sync(); },
    .xFileSize = [](sqlite3_file* file, sqlite3_int64* size) { return Ours(file).Size(*size); },
    .xLock = [](sqlite3_file* file, int level) { return Ours(file).SetLock(level); },
    .xUnlock = [](sqlite3_file* file, int level) { return Ours(file).SetLock(level); },
    .xCheckReservedLock =
        [](sqlite3_file*, int* reserved) {
          // SQLite asks only when it finds a rollback journal, which here only a crash leaves
          // behind.
          *reserved = 0;
          return SQLITE_OK;
        },
    .xFileControl = [](sqlite3_file*, int, void*) { return SQLITE_NOTFOUND; },
    .xSectorSize = [](sqlite3_file*) { return static_cast<int>(kBlockBytes); },
    // As in SQLite's default VFS, an interrupted write is assumed to leave nearby bytes intact.
    .xDeviceCharacteristics = [](sqlite3_file*) { return SQLITE_IOCAP_POWERSAFE_OVERWRITE; },
    .xShmMap =
        [](sqlite3_file* file, int region, int size, int extend, volatile void** address) {
          *address = Ours(file).MapIndex(region, size, extend != 0);
          return SQLITE_OK;
        },
    .xShmLock = [](sqlite3_file* file, int first, int count,
                   int flags) { return Ours(file).LockIndex(first, count, flags); },
    .xShmBarrier = [](sqlite3_file* file) { const std::scoped_lock fence(Ours(file).vfs.mutex); },
    .xShmUnmap =
        [](sqlite3_file* file, int) {
          Ours(file).UnmapIndex();
          return SQLITE_OK;
        },
};

// Writes an earlier process's log again in place, and syncs it. If that process's last sync failed,
// Linux still serves the commit from its cache, but no later sync writes it. A loss of power would
// then undo a commit that this process has acted on.
Status MakeLogDurable(Vfs& vfs, const Path& path) {
  const StatusOr<FileInfo> info = vfs.os.Stat(path);
  if (!info.ok()) return absl::IsNotFound(info.status()) ? OkStatus() : info.status();
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> log, vfs.os.Open(path, OpenMode::kOpenOrCreate));
  std::vector<std::byte> buffer(std::min(info->size, kMiB));
  for (uint64_t offset = 0; offset < info->size; offset += buffer.size()) {
    buffer.resize(std::min<uint64_t>(buffer.size(), info->size - offset));
    TK_RETURN_IF_ERROR(log->ReadAt(offset, buffer));
    TK_RETURN_IF_ERROR(vfs.Write(*log, offset, buffer));
  }
  return log->Sync();
}

Status OpenInto(Vfs& vfs, const char* name, int flags, sqlite3_file* memory) {
  memory->pMethods = nullptr;
  if (name == nullptr) return Error(StatusCode::kInternal, "temporary tables belong in memory");
  const bool writable = (flags & SQLITE_OPEN_READWRITE) != 0;
  const bool is_database = (flags & SQLITE_OPEN_MAIN_DB) != 0;
  TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file,
                      vfs.os.Open(name, writable ? OpenMode::kOpenOrCreate : OpenMode::kRead));
  if (is_database && writable) {
    TK_ASSIGN_OR_RETURN(const bool locked, file->TryLock());
    if (!locked) return Error(StatusCode::kFailedPrecondition, "another program has {} open", name);
    TK_ASSIGN_OR_RETURN(const FileInfo info, file->Stat());
    TK_RETURN_IF_ERROR(MakeLogDurable(vfs, sqlite3_filename_wal(name)));
    vfs.ballast.Refill(info.size);
  }
  new (memory) VfsFile{{&kFileMethods}, vfs, std::move(file), is_database};
  return OkStatus();
}

// The methods that do not concern files (sleep, randomness, the time) are those of SQLite's default
// VFS.
Vfs::Vfs(Os& system, const Path& path)
    : sqlite3_vfs(*sqlite3_vfs_find(nullptr)),
      os(system),
      database(path),
      ballast(os, path.parent_path() / kBallastFile) {
  iVersion = 2;
  szOsFile = sizeof(VfsFile);
  zName = name.c_str();
  xOpen = [](sqlite3_vfs* vfs, const char* file_name, sqlite3_file* file, int flags, int* granted) {
    if (granted != nullptr) *granted = flags;
    return CodeOf(OpenInto(Ours(vfs), file_name, flags, file), SQLITE_CANTOPEN);
  };
  xDelete = [](sqlite3_vfs* vfs, const char* file_name, int sync_directory) {
    Status status = Ours(vfs).os.Remove(file_name);
    if (status.ok() && sync_directory != 0)
      status = Ours(vfs).os.SyncDirectory(Path(file_name).parent_path());
    return CodeOf(status, SQLITE_IOERR_DELETE);
  };
  xAccess = [](sqlite3_vfs* vfs, const char* file_name, int, int* exists) {
    const StatusOr<FileInfo> info = Ours(vfs).os.Stat(file_name);
    *exists = info.ok() && info->size > 0 ? 1 : 0;
    return absl::IsNotFound(info.status()) ? SQLITE_OK : CodeOf(info.status(), SQLITE_IOERR_ACCESS);
  };
  xFullPathname = [](sqlite3_vfs*, const char* file_name, int size, char* full) {
    return std::snprintf(full, size, "%s", file_name) < size ? SQLITE_OK : SQLITE_CANTOPEN;
  };
  sqlite3_vfs_register(this, /*makeDflt=*/0);
}

}  // namespace

std::shared_ptr<sqlite3_vfs> RegisterVfs(Os& os, const Path& database) {
  return std::make_shared<Vfs>(os, database);
}

Status TakeVfsError() { return std::exchange(first_vfs_error, OkStatus()); }

}  // namespace tensorkeep::server
