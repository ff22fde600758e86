// Another Os with a clock that tests can move, a disk that they can shrink, and a hook before every
// operation.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

#include "core/os/os.h"

namespace tensorkeep {

class TestOs final : public Os {
 public:
  // An error takes the operation's place. Calls are serialized. "open", "open file system", "read",
  // "stat" and "list" change nothing; "create", "open or create", "write", "allocate", "truncate",
  // "sync" (of a file or a directory), "chmod", "rename", "link", "remove" and "mkdir" do.
  using Hook = std::function<Status(std::string_view operation, const Path& path)>;
  static bool Changes(std::string_view operation);

  explicit TestOs(Os& base = Real()) : base_(base) {}

  void SetHook(Hook hook);
  // Like SetHook, but other threads' operations go on while it runs, so it may wait for them.
  void SetWaitingHook(Hook hook);
  Status Before(std::string_view operation, const Path& path);
  void Advance(std::chrono::milliseconds time) { ahead_ms_ += time.count(); }
  void SetSpace(DiskSpace space);

  int64_t NowUnixMs() override { return base_.NowUnixMs() + ahead_ms_; }
  StatusOr<std::unique_ptr<File>> Open(const Path& path, OpenMode mode) override;
  StatusOr<FileInfo> Stat(const Path& path) override;
  Status SetMode(const Path& path, uint32_t mode) override;
  Status Rename(const Path& from, const Path& to) override;
  Status Link(const Path& from, const Path& to) override;
  Status Remove(const Path& path) override;
  Status MakeDirectory(const Path& path) override;
  StatusOr<std::vector<std::string>> List(const Path& directory) override;
  Status SyncDirectory(const Path& directory) override;
  std::unique_ptr<File> OpenFileSystem(const Path& directory) override;
  StatusOr<DiskSpace> Space(const Path& directory) override;

 private:
  Os& base_;
  std::atomic<int64_t> ahead_ms_ = 0;
  // Spares the lock, which would order the threads and so hide races from ThreadSanitizer.
  std::atomic<bool> has_hook_ = false;
  std::recursive_mutex mutex_;
  Hook hook_;
  std::optional<DiskSpace> space_;
};

}  // namespace tensorkeep
