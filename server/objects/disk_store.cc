#include "server/objects/disk_store.h"

#include <algorithm>

#include "core/os/appender.h"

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

class DiskStore final : public ObjectStore {
 public:
  DiskStore(Os& os, Path folder) : os_(os), folder_(std::move(folder)) {}

  StatusOr<std::unique_ptr<ObjectWriter>> Create(const std::string& name,
                                                 uint64_t max_size) override {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<Appender> file,
                        Appender::Create(os_, folder_ / name, max_size));
    return std::make_unique<DiskWriter>(os_, folder_, std::move(file));
  }

  StatusOr<std::unique_ptr<ObjectReader>> Open(const std::string& name) override {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file, os_.Open(folder_ / name, OpenMode::kRead));
    return std::make_unique<DiskReader>(std::move(file));
  }

  void Evict(const std::string& name) override {
    if (const auto file = os_.Open(folder_ / name, OpenMode::kRead); file.ok())
      (*file)->DropCache();
  }

  Status Delete(std::span<const std::string> names) override {
    for (const std::string& name : names) TK_RETURN_IF_ERROR(os_.Remove(folder_ / name));
    return os_.SyncDirectory(folder_);
  }

  StatusOr<std::vector<std::string>> List() override { return os_.List(folder_); }

  StatusOr<std::optional<uint64_t>> FreeBytes() override {
    TK_ASSIGN_OR_RETURN(const DiskSpace space, os_.Space(folder_));
    // Left for what no save reserves: the catalog, the file system's own records, and the second
    // copy of a segment that is sent twice at once.
    const uint64_t headroom = std::clamp(space.total_bytes / 32, 4 * kMiB, 256 * kMiB);
    return Excess(space.free_bytes, headroom);
  }

 private:
  Os& os_;
  const Path folder_;
};

}  // namespace

StatusOr<std::unique_ptr<ObjectStore>> OpenDiskStore(Os& os, const Path& folder) {
  TK_RETURN_IF_ERROR(MakeDirectories(os, folder));
  return std::make_unique<DiskStore>(os, folder);
}

}  // namespace tensorkeep::server
