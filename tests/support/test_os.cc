#include "tests/support/test_os.h"

namespace tensorkeep {
namespace {

class HookedFile final : public File {
 public:
  HookedFile(TestOs& os, Path path, std::unique_ptr<File> file)
      : os_(os), path_(std::move(path)), file_(std::move(file)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) override { return file_->ReadAt(offset, into); }
  Status WriteAt(uint64_t offset, Bytes bytes) override {
    TK_RETURN_IF_ERROR(os_.Before("write", path_));
    return file_->WriteAt(offset, bytes);
  }
  Status Allocate(uint64_t size) override { return file_->Allocate(size); }
  Status Truncate(uint64_t size) override { return file_->Truncate(size); }
  Status Sync() override {
    TK_RETURN_IF_ERROR(os_.Before("sync", path_));
    return file_->Sync();
  }
  StatusOr<bool> TryLock() override { return file_->TryLock(); }
  StatusOr<FileInfo> Stat() override { return file_->Stat(); }

 private:
  TestOs& os_;
  const Path path_;
  const std::unique_ptr<File> file_;
};

}  // namespace

void TestOs::SetHook(Hook hook) {
  const std::scoped_lock lock(mutex_);
  hook_ = std::move(hook);
}

Status TestOs::Before(std::string_view operation, const Path& path) {
  const std::scoped_lock lock(mutex_);
  return hook_ ? hook_(operation, path) : OkStatus();
}

void TestOs::SetSpace(DiskSpace space) {
  const std::scoped_lock lock(mutex_);
  space_ = space;
}

StatusOr<std::unique_ptr<File>> TestOs::Open(const Path& path, OpenMode mode) {
  if (mode == OpenMode::kCreateDirect) TK_RETURN_IF_ERROR(Before("create", path));
  TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file, Real().Open(path, mode));
  return std::make_unique<HookedFile>(*this, path, std::move(file));
}

Status TestOs::Remove(const Path& path) {
  TK_RETURN_IF_ERROR(Before("remove", path));
  return Real().Remove(path);
}

Status TestOs::SyncDirectory(const Path& directory) {
  TK_RETURN_IF_ERROR(Before("sync", directory));
  return Real().SyncDirectory(directory);
}

StatusOr<DiskSpace> TestOs::Space(const Path& directory) {
  const std::scoped_lock lock(mutex_);
  return space_ ? *space_ : Real().Space(directory);
}

}  // namespace tensorkeep
