#include "server/objects/disk_store.h"

#include <algorithm>
#include <mutex>

#include "core/base/buffer_pool.h"
#include "core/os/appender.h"
#include "core/os/ballast.h"

namespace tensorkeep::server {
namespace {

class DiskWriter final : public ObjectWriter {
 public:
  DiskWriter(Os& os, Path folder, std::unique_ptr<Appender> file)
      : os_(os), folder_(std::move(folder)), file_(std::move(file)) {}

  StatusOr<MutableBytes> Reserve(uint64_t size) override { return file_->Reserve(size); }
  void Advance(uint64_t size) override { file_->Advance(size); }
  Status Append(Bytes bytes) override { return file_->Append(bytes); }

  Status Finish() override {
    TK_RETURN_IF_ERROR(file_->Finish());
    return os_.SyncDirectory(folder_);
  }

 private:
  Os& os_;
  const Path folder_;
  const std::unique_ptr<Appender> file_;
};

class DiskReader final : public ObjectReader {
 public:
  explicit DiskReader(std::unique_ptr<File> file) : file_(std::move(file)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) override { return file_->ReadAt(offset, into); }

  StatusOr<uint64_t> Size() override {
    TK_ASSIGN_OR_RETURN(const FileInfo info, file_->Stat());
    return info.size;
  }

 private:
  const std::unique_ptr<File> file_;
};

class DirectReader final : public ObjectReader {
 public:
  DirectReader(std::unique_ptr<File> cached, std::unique_ptr<File> direct, uint64_t size)
      : cached_(std::move(cached)), direct_(std::move(direct)), size_(size) {}

  Status ReadAt(uint64_t offset, MutableBytes into) override {
    // Small reads need the kernel's read-ahead, and the last block of a file is seldom whole.
    if (into.size() < 64 * kKiB || !FitsWithin(offset, into.size(), RoundDown(size_, kBlockBytes)))
      return cached_->ReadAt(offset, into);
    const uint64_t skipped = offset % kBlockBytes;
    const PooledBuffer blocks(RoundUp(skipped + into.size(), kBlockBytes));
    TK_RETURN_IF_ERROR(direct_->ReadAt(offset - skipped, blocks.bytes()));
    CopyBytes(blocks.bytes().subspan(skipped, into.size()), into);
    return OkStatus();
  }

  StatusOr<uint64_t> Size() override { return size_; }

 private:
  const std::unique_ptr<File> cached_;
  const std::unique_ptr<File> direct_;
  const uint64_t size_;
};

class DiskStore final : public ObjectStore {
 public:
  DiskStore(Os& os, Path folder, const DiskOptions& options)
      : os_(os), folder_(std::move(folder)), direct_reads_(options.direct_reads) {
    if (!options.ballast.empty()) ballast_.emplace(os, options.ballast);
  }

  // Cleans up after a process that was killed in the middle of a Replace.
  Status Recover() {
    if (ballast_) ballast_->Refill(0);
    TK_RETURN_IF_ERROR(os_.Remove(folder_ / kPartial));
    return os_.SyncDirectory(folder_);
  }

  StatusOr<std::unique_ptr<ObjectWriter>> Create(const std::string& name,
                                                 uint64_t max_size) override {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<Appender> file,
                        Appender::Create(os_, folder_ / name, max_size));
    return std::make_unique<DiskWriter>(os_, folder_, std::move(file));
  }

  Status Replace(const std::string& name, Bytes bytes) override {
    const std::scoped_lock lock(replacing_);
    Status written = WritePartial(bytes);
    while (absl::IsResourceExhausted(written) && ballast_ && ballast_->Shed())
      written = WritePartial(bytes);
    if (written.ok()) written = os_.Rename(folder_ / kPartial, folder_ / name);
    if (!written.ok()) {
      os_.Remove(folder_ / kPartial).IgnoreError();
      return written;
    }
    written = os_.SyncDirectory(folder_);
    names_are_synced_ = written.ok();
    if (ballast_) ballast_->Refill(0);
    return written;
  }

  StatusOr<std::unique_ptr<ObjectReader>> Open(const std::string& name) override {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file, os_.Open(folder_ / name, OpenMode::kRead));
    if (!direct_reads_) return std::make_unique<DiskReader>(std::move(file));
    TK_ASSIGN_OR_RETURN(auto direct, os_.Open(folder_ / name, OpenMode::kReadDirect));
    TK_ASSIGN_OR_RETURN(const FileInfo info, file->Stat());
    return std::make_unique<DirectReader>(std::move(file), std::move(direct), info.size);
  }

  // Clients read through the page cache, which direct reads are meant to spare.
  std::optional<Path> SharedFolder() const override {
    std::error_code error;
    const Path folder = std::filesystem::absolute(folder_, error);
    return direct_reads_ || error ? std::nullopt : std::optional(folder);
  }

  void Evict(const std::string& name) override {
    if (const auto file = os_.Open(folder_ / name, OpenMode::kRead); file.ok())
      (*file)->DropCache();
  }

  Status Delete(std::span<const std::string> names) override {
    for (const std::string& name : names) TK_RETURN_IF_ERROR(os_.Remove(folder_ / name));
    return os_.SyncDirectory(folder_);
  }

  // An object that Replace wrote is listed only once its name is durable.
  StatusOr<std::vector<std::string>> List() override {
    const std::scoped_lock lock(replacing_);
    if (!names_are_synced_) TK_RETURN_IF_ERROR(os_.SyncDirectory(folder_));
    names_are_synced_ = true;
    TK_ASSIGN_OR_RETURN(std::vector<std::string> names, os_.List(folder_));
    std::erase(names, kPartial);
    return names;
  }

  StatusOr<std::optional<uint64_t>> FreeBytes() override {
    TK_ASSIGN_OR_RETURN(const DiskSpace space, os_.Space(folder_));
    // Leave headroom for what no save reserves: the catalog, file system metadata, and the second
    // copy of a segment that is sent twice at once.
    const uint64_t headroom = std::clamp(space.total_bytes / 32, 4 * kMiB, 256 * kMiB);
    return SaturatingSub(space.free_bytes, headroom);
  }

  StatusOr<std::optional<DiskSpace>> Disk() override {
    TK_ASSIGN_OR_RETURN(const DiskSpace space, os_.Space(folder_));
    return space;
  }

 private:
  static constexpr std::string_view kPartial = ".partial";

  Status WritePartial(Bytes bytes) {
    TK_RETURN_IF_ERROR(os_.Remove(folder_ / kPartial));
    TK_ASSIGN_OR_RETURN(const auto file, os_.Open(folder_ / kPartial, OpenMode::kOpenOrCreate));
    TK_RETURN_IF_ERROR(file->WriteAt(0, bytes));
    return file->Sync();
  }

  Os& os_;
  const Path folder_;
  const bool direct_reads_;

  std::mutex replacing_;  // Guards the partial file and the members below.
  std::optional<Ballast> ballast_;
  bool names_are_synced_ = true;
};

}  // namespace

StatusOr<std::unique_ptr<ObjectStore>> OpenDiskStore(Os& os, const Path& folder,
                                                     const DiskOptions& options) {
  TK_RETURN_IF_ERROR(MakeDirectories(os, folder));
  auto store = std::make_unique<DiskStore>(os, folder, options);
  TK_RETURN_IF_ERROR(store->Recover());
  return std::unique_ptr<ObjectStore>(std::move(store));
}

}  // namespace tensorkeep::server
