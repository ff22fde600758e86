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

// As `df` counts it: blocks that the file system keeps from this user are in neither number.
struct DiskSpace {
  uint64_t total_bytes;
  uint64_t free_bytes;
};

// Closed by its destructor, which syncs nothing. Safe to use from several threads.
class File {
 public:
  virtual ~File() = default;

  // OUT_OF_RANGE if the file ends first.
  virtual Status ReadAt(uint64_t offset, MutableBytes into) = 0;
  virtual Status WriteAt(uint64_t offset, Bytes bytes) = 0;
  // Asks for room, where the file system can promise any.
  virtual Status Allocate(uint64_t size) = 0;
  virtual Status Truncate(uint64_t size) = 0;
  // After a failure, discard the file: a second try can succeed with the data lost.
  virtual Status Sync() = 0;
  // Has the next reads come from the disk, and gives the page cache its memory back. Only a hint.
  virtual void DropCache() = 0;
  // Takes an exclusive lock until the file is closed. False if someone else holds it. Other
  // programs' record locks, such as SQLite's, count. Needs a file that is open for writing.
  virtual StatusOr<bool> TryLock() = 0;
  virtual StatusOr<FileInfo> Stat() = 0;
};

enum class OpenMode : uint8_t {
  kRead,
  kOpenOrCreate,
  // These two go past the page cache, where the file system allows that. Each transfer's offset,
  // size and address must be a multiple of kBlockBytes.
  kReadDirect,
  kCreateDirect,
  // A new file without a name, in the folder given. It is gone once it is closed.
  kTemporary,
};

// Safe to use from several threads. Symbolic links are followed.
class Os {
 public:
  static Os& Real();

  virtual ~Os() = default;

  virtual int64_t NowUnixMs() = 0;

  virtual StatusOr<std::unique_ptr<File>> Open(const Path& path, OpenMode mode) = 0;
  virtual StatusOr<FileInfo> Stat(const Path& path) = 0;
  // Sets the permission bits to exactly `mode`, whatever the umask.
  virtual Status SetMode(const Path& path, uint32_t mode) = 0;
  // Replaces a file, or an empty directory.
  virtual Status Rename(const Path& from, const Path& to) = 0;
  // Gives a file a second name, which must be new and on the same file system.
  virtual Status Link(const Path& from, const Path& to) = 0;
  // With all that it contains. A path that is already gone is no error.
  virtual Status Remove(const Path& path) = 0;

  // One that already exists is no error.
  virtual Status MakeDirectory(const Path& path) = 0;
  // The names within, sorted.
  virtual StatusOr<std::vector<std::string>> List(const Path& directory) = 0;
  // Makes the creations, renames and removals within it durable.
  virtual Status SyncDirectory(const Path& directory) = 0;
  virtual StatusOr<DiskSpace> Space(const Path& directory) = 0;
};

// A file for this process alone, in $TMPDIR or else /tmp.
StatusOr<std::unique_ptr<File>> OpenTemporary(Os& os);

// Whether SyncDirectory or SetMode failed because the file system has no such operation, as some
// network mounts do not. The status's code is that of any other failure.
bool IsUnsupported(const Status& status);

// For a user's files, which may lie on any mount. A store's own folders need SyncDirectory.
Status SyncDirectoryIfSupported(Os& os, const Path& directory);

enum class DirectorySync : uint8_t { kRequired, kIfSupported };

// Makes a directory and those above it, durably.
Status MakeDirectories(Os& os, const Path& path, DirectorySync sync = DirectorySync::kRequired);

}  // namespace tensorkeep
