// The real Os with a clock that tests can move, a disk that they can shrink, and a hook before
// every change.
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
  // Called with "create", "write", "sync" (of a file or a directory) or "remove". An error takes
  // the operation's place. Calls are serialized.
  using Hook = std::function<Status(std::string_view operation, const Path& path)>;

  void SetHook(Hook hook);
  Status Before(std::string_view operation, const Path& path);
  void Advance(std::chrono::milliseconds time) { ahead_ms_ += time.count(); }
  void SetSpace(DiskSpace space);

  int64_t NowUnixMs() override { return Real().NowUnixMs() + ahead_ms_; }
  StatusOr<std::unique_ptr<File>> Open(const Path& path, OpenMode mode) override;
  StatusOr<FileInfo> Stat(const Path& path) override { return Real().Stat(path); }
  Status MakeExecutable(const Path& path) override { return Real().MakeExecutable(path); }
  Status Rename(const Path& from, const Path& to) override { return Real().Rename(from, to); }
  Status Remove(const Path& path) override;
  Status MakeDirectory(const Path& path) override { return Real().MakeDirectory(path); }
  StatusOr<std::vector<std::string>> List(const Path& directory) override {
    return Real().List(directory);
  }
  Status SyncDirectory(const Path& directory) override;
  StatusOr<DiskSpace> Space(const Path& directory) override;

 private:
  std::atomic<int64_t> ahead_ms_ = 0;
  std::mutex mutex_;
  Hook hook_;
  std::optional<DiskSpace> space_;
};

}  // namespace tensorkeep
