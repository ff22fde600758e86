#include "server/objects/disk_store.h"

#include <algorithm>
#include <mutex>

#include "core/os/appender.h"
#include "core/os/ballast.h"
#include "server/objects/recent_reads.h"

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
  DiskReader(ObjectStore& store, std::string name, RangeReader file)
      : store_(store), name_(std::move(name)), file_(std::move(file)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) override {
    return file_.ReadAt(offset, into, store_.NoteRead(name_, offset));
  }

  StatusOr<uint64_t> Size() override { return file_.size(); }

 private:
  ObjectStore& store_;
  const std::string name_;
  RangeReader file_;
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
    TK_ASSIGN_OR_RETURN(RangeReader file, RangeReader::Open(os_, folder_ / name));
    return std::make_unique<DiskReader>(*this, name, std::move(file));
  }

  // Most checkpoints are read once, or never. Bytes that are read twice in a short time, as by the
  // ranks of one job, are likely to be read again.
  CacheUse NoteRead(const std::string& name, uint64_t offset) override {
    const bool bypasses =
        direct_reads_ ? *direct_reads_ : !recent_reads_.Note(name, offset, os_.NowUnixMs());
    return bypasses ? CacheUse::kBypass : CacheUse::kFill;
  }

  std::optional<Path> SharedFolder() const override {
    std::error_code error;
    const Path folder = std::filesystem::absolute(folder_, error);
    return error ? std::nullopt : std::optional(folder);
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
  const std::optional<bool> direct_reads_;
  RecentReads recent_reads_;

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
