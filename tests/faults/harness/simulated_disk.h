// A file system in memory that knows what has been synced, and promises no more than POSIX does.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include "core/os/os.h"

namespace tensorkeep {

// Paths are absolute. Folders cannot be renamed, and are removed without their contents. The clock
// stands still. Modes are remembered, durable at once, and not enforced.
class SimulatedDisk final : public Os {
 public:
  // The disk as the next process finds it, with all that is not synced still at risk.
  std::unique_ptr<SimulatedDisk> AfterKill() const;

  // Each change to a folder, or to a file's size, and each 512 bytes of each write survives with
  // this chance, by itself, unless it was synced. A file may have grown by bytes that never
  // arrived.
  std::unique_ptr<SimulatedDisk> AfterPowerLoss(double chance, std::mt19937_64& random) const;

  // What Linux does when a sync fails: the writes can still be read, but no later sync keeps them.
  void ForgetUnsyncedWrites(const Path& file);

  // Has the syncs of these files and folders succeed, and do nothing.
  void IgnoreSyncsOf(std::function<bool(const Path&)> ignored) { ignored_ = std::move(ignored); }

  // For arranging and examining. Put is durable, and replaces any file.
  std::string Get(const Path& file) const;
  void Put(const Path& file, const std::string& bytes);

  int64_t NowUnixMs() override { return now_ms_; }
  StatusOr<std::unique_ptr<File>> Open(const Path& path, OpenMode mode) override;
  StatusOr<FileInfo> Stat(const Path& path) override;
  Status SetMode(const Path& path, uint32_t mode) override;
  Status Rename(const Path& from, const Path& to) override;
  Status Link(const Path& from, const Path& to) override;
  Status Remove(const Path& path) override;
  Status MakeDirectory(const Path& path) override;
  StatusOr<std::vector<std::string>> List(const Path& directory) override;
  Status SyncDirectory(const Path& directory) override;
  StatusOr<DiskSpace> Space(const Path& /*directory*/) override { return DiskSpace{kTiB, kTiB}; }

 private:
  class SimulatedFile;

  // Bytes past those that are held read as zeros.
  struct Contents {
    void Write(uint64_t offset, std::string_view data);
    void Resize(uint64_t new_size);

    std::string bytes;
    uint64_t size = 0;
  };

  // Without data, it sets the size to `offset`.
  struct Change {
    uint64_t offset;
    std::string data;
  };

  struct Inode {
    void Apply(Change change);

    bool is_folder = false;
    uint32_t mode = is_folder ? 0755 : 0644;
    Contents cached;
    Contents durable;
    std::vector<Change> unsynced;
  };

  // Inode numbers, by path. In a change, kGone removes the name.
  using Names = std::map<std::string, size_t>;
  static constexpr size_t kGone = SIZE_MAX;

  static void Apply(const Names& change, Names& names);
  void ChangeNames(Names change);
  StatusOr<size_t> Find(const Path& path) const;
  StatusOr<size_t> Add(const Path& path, bool is_folder);
  FileInfo InfoOf(size_t inode) const;

  mutable std::mutex mutex_;
  int64_t now_ms_ = 1'800'000'000'000;
  std::function<bool(const Path&)> ignored_ = [](const Path&) { return false; };
  std::vector<Inode> inodes_ = {{.is_folder = true}};
  Names names_ = {{"/", 0}};
  Names durable_names_ = names_;
  std::vector<Names> unsynced_names_;
};

}  // namespace tensorkeep
