// The POSIX implementation of Os.
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <system_error>

#include "core/os/os.h"

namespace tensorkeep {
namespace {

Status SystemError(int error, std::string_view action, const Path& path) {
  if (error == 0) return OkStatus();
  StatusCode code = StatusCode::kInternal;
  if (error == ENOENT) code = StatusCode::kNotFound;
  if (error == ENOSPC || error == EDQUOT) code = StatusCode::kResourceExhausted;
  // These errors mean that the disk, or a file system with checksums, has lost the data.
  if (action == "read" && (error == EIO || error == EBADMSG)) code = StatusCode::kDataLoss;
  return Error(code, "cannot {} {}: {}", action, path.string(),
               std::generic_category().message(error));
}

// Converts the result of a system call that returns -1 and sets errno on failure.
Status CheckCall(int64_t result, std::string_view action, const Path& path) {
  return SystemError(result < 0 ? errno : 0, action, path);
}

constexpr const char* kUnsupportedPayload = "tensorkeep/unsupported";

// Like CheckCall, for a call that a file system may not support. The error satisfies IsUnsupported
// if errno is ENOSYS, EOPNOTSUPP or `also_unsupported`.
Status CheckOptionalCall(int result, int also_unsupported, std::string_view action,
                         const Path& path) {
  const int error = result < 0 ? errno : 0;
  Status status = SystemError(error, action, path);
  if (error == ENOSYS || error == EOPNOTSUPP || error == also_unsupported)
    status.SetPayload(kUnsupportedPayload, {});
  return status;
}

FileInfo ToFileInfo(const struct stat& status) {
  FileInfo::Kind kind = FileInfo::Kind::kOther;
  if (S_ISREG(status.st_mode)) kind = FileInfo::Kind::kFile;
  if (S_ISDIR(status.st_mode)) kind = FileInfo::Kind::kDirectory;
  return {
      .kind = kind,
      .size = static_cast<uint64_t>(status.st_size),
      .executable = (status.st_mode & S_IXUSR) != 0,
      .modified_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec,
      .device = status.st_dev,
      .inode = status.st_ino,
      .mode = status.st_mode & ALLPERMS,
      .group = status.st_gid,
  };
}

class PosixFile : public File {
 public:
  PosixFile(int fd, Path path) : fd_(fd), path_(std::move(path)) {}
  PosixFile(const PosixFile&) = delete;
  PosixFile& operator=(const PosixFile&) = delete;
  ~PosixFile() override { close(fd_); }

  Status ReadAt(uint64_t offset, MutableBytes into) override {
    while (!into.empty()) {
      const ssize_t size =
          TEMP_FAILURE_RETRY(pread(fd_, into.data(), into.size(), static_cast<off_t>(offset)));
      TK_RETURN_IF_ERROR(CheckCall(size, "read", path_));
      if (size == 0)
        return Error(StatusCode::kOutOfRange, "{} ends before byte {}", path_.string(), offset);
      offset += size;
      into = into.subspan(size);
    }
    return OkStatus();
  }

  Status WriteAt(uint64_t offset, Bytes bytes) override {
    while (!bytes.empty()) {
      const ssize_t size =
          TEMP_FAILURE_RETRY(pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
      TK_RETURN_IF_ERROR(CheckCall(size, "write", path_));
      offset += size;
      bytes = bytes.subspan(size);
    }
    return OkStatus();
  }

  Status Allocate(uint64_t size) override {
    const int64_t result = TEMP_FAILURE_RETRY(fallocate(fd_, 0, 0, static_cast<off_t>(size)));
    return result < 0 && errno == EOPNOTSUPP ? OkStatus()
                                             : CheckCall(result, "find room for", path_);
  }

  Status Truncate(uint64_t size) override {
    return CheckCall(TEMP_FAILURE_RETRY(ftruncate(fd_, static_cast<off_t>(size))), "truncate",
                     path_);
  }

  Status Sync() override { return CheckCall(fdatasync(fd_), "sync", path_); }

  void DropCache() override { posix_fadvise(fd_, 0, 0, POSIX_FADV_DONTNEED); }

  bool IsCached(uint64_t offset) override {
    const auto start = static_cast<off_t>(RoundDown(offset, sysconf(_SC_PAGESIZE)));
    void* const page = mmap(nullptr, 1, PROT_READ, MAP_SHARED, fd_, start);
    if (page == MAP_FAILED) return true;
    unsigned char is_resident = 1;
    mincore(page, 1, &is_resident);
    munmap(page, 1);
    return (is_resident & 1) != 0;
  }

  StatusOr<bool> TryLock() override {
    const struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(fd_, F_OFD_SETLK, &whole) == 0) return true;
    if (errno == EAGAIN || errno == EACCES) return false;
    return SystemError(errno, "lock", path_);
  }

  StatusOr<FileInfo> Stat() override {
    struct stat status{};
    TK_RETURN_IF_ERROR(CheckCall(fstat(fd_, &status), "examine", path_));
    return ToFileInfo(status);
  }

 protected:
  int fd() const { return fd_; }
  const Path& path() const { return path_; }

 private:
  const int fd_;
  const Path path_;
};

class PosixFileSystem final : public PosixFile {
 public:
  using PosixFile::PosixFile;

  Status Sync() override { return CheckCall(syncfs(fd()), "sync the file system of", path()); }

  // FUSE and some network file systems do not pass syncfs on, and before Linux 5.8 it did not
  // report failed writes.
  bool IsSyncReliable() const {
    constexpr std::array<uint32_t, 4> kLocalTypes = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,
                                                     BTRFS_SUPER_MAGIC, TMPFS_MAGIC};
    struct statfs about{};
    utsname kernel{};
    return fstatfs(fd(), &about) == 0 &&
           std::ranges::count(kLocalTypes, static_cast<uint32_t>(about.f_type)) > 0 &&
           uname(&kernel) == 0 && strverscmp(kernel.release, "5.8") >= 0;
  }
};

class PosixOs final : public Os {
 public:
  int64_t NowUnixMs() override {
    return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  }

  StatusOr<std::unique_ptr<File>> Open(const Path& path, OpenMode mode) override {
    if (mode == OpenMode::kTemporary) {
      // O_TMPFILE would be simpler, but NFS does not support it.
      std::string name = path / "tensorkeep-XXXXXX";
      const int fd = mkostemp(name.data(), O_CLOEXEC);
      TK_RETURN_IF_ERROR(CheckCall(fd, "create a temporary file in", path));
      unlink(name.c_str());
      return std::make_unique<PosixFile>(fd, name);
    }
    int flags = O_RDONLY;
    if (mode == OpenMode::kOpenOrCreate) flags = O_RDWR | O_CREAT;
    const bool creates = mode == OpenMode::kCreate || mode == OpenMode::kCreateDirect;
    if (creates) flags = O_WRONLY | O_CREAT | O_EXCL;
    const int fd = open(path.c_str(), flags | O_CLOEXEC, 0666);
    TK_RETURN_IF_ERROR(CheckCall(fd, creates ? "create" : "open", path));
    // O_DIRECT is set after `open`, so that the file still opens if the file system rejects the
    // flag.
    if (mode == OpenMode::kReadDirect || mode == OpenMode::kCreateDirect)
      fcntl(fd, F_SETFL, O_DIRECT);
    return std::make_unique<PosixFile>(fd, path);
  }

  StatusOr<FileInfo> Stat(const Path& path) override {
    struct stat status{};
    TK_RETURN_IF_ERROR(CheckCall(stat(path.c_str(), &status), "open", path));
    return ToFileInfo(status);
  }

  Status SetMode(const Path& path, uint32_t mode) override {
    // FAT and some SMB mounts have one mode for all their files, and answer EPERM.
    return CheckOptionalCall(chmod(path.c_str(), mode), EPERM, "set the mode of", path);
  }

  Status Rename(const Path& from, const Path& to) override {
    return CheckCall(rename(from.c_str(), to.c_str()), "move into place", to);
  }

  Status Link(const Path& from, const Path& to) override {
    return CheckCall(link(from.c_str(), to.c_str()), "make a hard link to", from);
  }

  Status Remove(const Path& path) override {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    return SystemError(error.value() == ENOENT ? 0 : error.value(), "remove", path);
  }

  Status MakeDirectory(const Path& path) override {
    std::error_code error;
    std::filesystem::create_directory(path, error);
    return SystemError(error.value(), "create", path);
  }

  StatusOr<std::vector<std::string>> List(const Path& directory) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator it(directory, error), end; !error && it != end;
         it.increment(error)) {
      names.push_back(it->path().filename());
    }
    TK_RETURN_IF_ERROR(SystemError(error.value(), "list", directory));
    std::ranges::sort(names);
    return names;
  }

  Status SyncDirectory(const Path& directory) override {
    const int fd = open(directory.c_str(), O_RDONLY | O_CLOEXEC);
    TK_RETURN_IF_ERROR(CheckCall(fd, "open", directory));
    const PosixFile closer(fd, directory);
    return CheckOptionalCall(fsync(fd), EINVAL, "sync", directory);
  }

  std::unique_ptr<File> OpenFileSystem(const Path& directory) override {
    const int fd = open(directory.c_str(), O_RDONLY | O_CLOEXEC);
    if (fd < 0) return nullptr;
    auto file_system = std::make_unique<PosixFileSystem>(fd, directory);
    return file_system->IsSyncReliable() ? std::move(file_system) : nullptr;
  }

  StatusOr<DiskSpace> Space(const Path& directory) override {
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(directory, error);
    TK_RETURN_IF_ERROR(SystemError(error.value(), "measure", directory));
    return DiskSpace{space.capacity - space.free + space.available, space.available};
  }
};

}  // namespace

bool IsUnsupported(const Status& status) {
  return status.GetPayload(kUnsupportedPayload).has_value();
}

Os& Os::Real() {
  static PosixOs os;
  return os;
}

}  // namespace tensorkeep
