// Files and the clock behind one interface, so that a test can fail any call or move the time.
//
// Errors name the operation and the path. A missing path is NOT_FOUND, and a full disk
// RESOURCE_EXHAUSTED.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"

namespace tensorkeep {

using Path = std::filesystem::path;

// The alignment of direct I/O, and the unit in which stored bytes are counted.
inline constexpr uint64_t kBlockBytes = 4096;

struct FileInfo {
  enum class Kind : uint8_t { kFile, kDirectory, kOther };

  Kind kind;
  uint64_t size;
  bool executable;
  int64_t modified_ns;
  uint64_t device;
  uint64_t inode;
  // The permission bits, as `chmod` takes them.
  uint32_t mode;
  uint32_t group;

  bool operator==(const FileInfo&) const = default;
};

// Disk space as `df` counts it: blocks that the file system reserves for other users are in neither
// number.
struct DiskSpace {
  uint64_t total_bytes;
  uint64_t free_bytes;
};

// An open file. The destructor closes it without syncing. Safe to use from several threads.
class File {
 public:
  virtual ~File() = default;

  // Fills `into`. Returns OUT_OF_RANGE if the file ends first.
  virtual Status ReadAt(uint64_t offset, MutableBytes into) = 0;
  virtual Status WriteAt(uint64_t offset, Bytes bytes) = 0;
  // Preallocates the first `size` bytes. Does nothing on a file system that cannot preallocate.
  virtual Status Allocate(uint64_t size) = 0;
  virtual Status Truncate(uint64_t size) = 0;
  // Makes the file's data durable. After a failure, discard the file: a retry can succeed even
  // though the data was lost.
  virtual Status Sync() = 0;
  // Asks the kernel to evict the file from the page cache, so that the next reads come from the
  // disk. This is only a hint.
  virtual void DropCache() = 0;
  // Whether the byte at `offset` is in the page cache. The answer is only a hint.
  virtual bool IsCached(uint64_t offset) = 0;
  // Takes an exclusive lock, which lasts until the file is closed. Returns false if someone else
  // holds a lock, including another program's record lock, such as SQLite's. The file must be open
  // for writing.
  virtual StatusOr<bool> TryLock() = 0;
  virtual StatusOr<FileInfo> Stat() = 0;
};

enum class OpenMode : uint8_t {
  kRead,
  kOpenOrCreate,
  // kCreate and kCreateDirect fail if the file exists.
  kCreate,
  // kReadDirect and kCreateDirect bypass the page cache, where the file system allows that. Each
  // transfer's offset, size and address must be a multiple of kBlockBytes.
  kReadDirect,
  kCreateDirect,
  // Creates an unnamed file in the given folder. The file is deleted when it is closed.
  kTemporary,
};

// The operating system. Safe to use from several threads. Symbolic links are followed.
class Os {
 public:
  static Os& Real();

  virtual ~Os() = default;

  virtual int64_t NowUnixMs() = 0;

  virtual StatusOr<std::unique_ptr<File>> Open(const Path& path, OpenMode mode) = 0;
  virtual StatusOr<FileInfo> Stat(const Path& path) = 0;
  // Sets the permission bits to exactly `mode`, whatever the umask.
  virtual Status SetMode(const Path& path, uint32_t mode) = 0;
  // Renames `from`, replacing any file or empty directory at `to`.
  virtual Status Rename(const Path& from, const Path& to) = 0;
  // Creates a hard link. `to` must not exist, and must be on the same file system as `from`.
  virtual Status Link(const Path& from, const Path& to) = 0;
  // Removes `path` and everything below it. Succeeds if it does not exist.
  virtual Status Remove(const Path& path) = 0;

  // Succeeds if the directory already exists.
  virtual Status MakeDirectory(const Path& path) = 0;
  // Returns the names of the directory's entries, sorted.
  virtual StatusOr<std::vector<std::string>> List(const Path& directory) = 0;
  // Makes the creations, renames and removals within `directory` durable.
  virtual Status SyncDirectory(const Path& directory) = 0;
  // Returns a handle whose Sync makes every file and folder on the directory's file system durable,
  // and reports any write that has failed since this call. Returns null if the file system or the
  // kernel does not promise that.
  virtual std::unique_ptr<File> OpenFileSystem(const Path& /*directory*/) { return nullptr; }
  virtual StatusOr<DiskSpace> Space(const Path& directory) = 0;
};

// Opens an unnamed temporary file in $TMPDIR, or else in /tmp.
StatusOr<std::unique_ptr<File>> OpenTemporary(Os& os);

// Whether SyncDirectory or SetMode failed because the file system has no such operation, as some
// network mounts do not. The status's code is that of any other failure.
bool IsUnsupported(const Status& status);

// Like Os::SyncDirectory, but succeeds if the file system cannot sync directories. Use it for a
// user's files, which may lie on any mount, and never for a store's own folders.
Status SyncDirectoryIfSupported(Os& os, const Path& directory);

enum class DirectorySync : uint8_t { kRequired, kIfSupported, kLeftToCaller };

// Creates a directory and any missing parents, and syncs the parent of each.
Status MakeDirectories(Os& os, const Path& path, DirectorySync sync = DirectorySync::kRequired);

}  // namespace tensorkeep
