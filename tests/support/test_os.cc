#include "tests/support/test_os.h"

namespace tensorkeep {
namespace {

class HookedFile final : public File {
 public:
  HookedFile(TestOs& os, Path path, std::unique_ptr<File> file)
      : os_(os), path_(std::move(path)), file_(std::move(file)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) override {
    TK_RETURN_IF_ERROR(os_.Before("read", path_));
    return file_->ReadAt(offset, into);
  }
  Status WriteAt(uint64_t offset, Bytes bytes) override {
    TK_RETURN_IF_ERROR(os_.Before("write", path_));
    return file_->WriteAt(offset, bytes);
  }
  Status Allocate(uint64_t size) override {
    TK_RETURN_IF_ERROR(os_.Before("allocate", path_));
    return file_->Allocate(size);
  }
  Status Truncate(uint64_t size) override {
    TK_RETURN_IF_ERROR(os_.Before("truncate", path_));
    return file_->Truncate(size);
  }
  Status Sync() override {
    TK_RETURN_IF_ERROR(os_.Before("sync", path_));
    return file_->Sync();
  }
  void DropCache() override { file_->DropCache(); }
  bool IsCached(uint64_t offset) override { return file_->IsCached(offset); }
  StatusOr<bool> TryLock() override { return file_->TryLock(); }
  StatusOr<FileInfo> Stat() override {
    TK_RETURN_IF_ERROR(os_.Before("stat", path_));
    return file_->Stat();
  }

 private:
  TestOs& os_;
  const Path path_;
  const std::unique_ptr<File> file_;
};

}  // namespace

bool TestOs::Changes(std::string_view operation) {
  return operation != "open" && operation != "open file system" && operation != "read" &&
         operation != "stat" && operation != "list";
}

void TestOs::SetHook(Hook hook) {
  const std::scoped_lock lock(mutex_);
  hook_ = std::move(hook);
  has_hook_ = hook_ != nullptr;
}

void TestOs::SetWaitingHook(Hook hook) {
  SetHook([this, shared = std::make_shared<Hook>(std::move(hook))](std::string_view operation,
                                                                   const Path& path) {
    // SetHook may destroy this closure while the lock is released.
    const std::shared_ptr<Hook> running = shared;  // NOLINT(performance-unnecessary-copy-*)
    std::recursive_mutex& mutex = mutex_;
    mutex.unlock();
    Status result = (*running)(operation, path);
    mutex.lock();
    return result;
  });
}

Status TestOs::Before(std::string_view operation, const Path& path) {
  if (!has_hook_) return OkStatus();
  const std::scoped_lock lock(mutex_);
  return hook_ ? hook_(operation, path) : OkStatus();
}

void TestOs::SetSpace(DiskSpace space) {
  const std::scoped_lock lock(mutex_);
  space_ = space;
}

StatusOr<std::unique_ptr<File>> TestOs::Open(const Path& path, OpenMode mode) {
  std::string_view operation = "open or create";
  if (mode == OpenMode::kRead || mode == OpenMode::kReadDirect) operation = "open";
  if (mode == OpenMode::kCreate || mode == OpenMode::kCreateDirect) operation = "create";
  TK_RETURN_IF_ERROR(Before(operation, path));
  TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file, base_.Open(path, mode));
  return std::make_unique<HookedFile>(*this, path, std::move(file));
}

StatusOr<FileInfo> TestOs::Stat(const Path& path) {
  TK_RETURN_IF_ERROR(Before("stat", path));
  return base_.Stat(path);
}

Status TestOs::SetMode(const Path& path, uint32_t mode) {
  TK_RETURN_IF_ERROR(Before("chmod", path));
  return base_.SetMode(path, mode);
}

Status TestOs::Rename(const Path& from, const Path& to) {
  TK_RETURN_IF_ERROR(Before("rename", to));
  return base_.Rename(from, to);
}

Status TestOs::Link(const Path& from, const Path& to) {
  TK_RETURN_IF_ERROR(Before("link", to));
  return base_.Link(from, to);
}

Status TestOs::Remove(const Path& path) {
  TK_RETURN_IF_ERROR(Before("remove", path));
  return base_.Remove(path);
}

Status TestOs::MakeDirectory(const Path& path) {
  TK_RETURN_IF_ERROR(Before("mkdir", path));
  return base_.MakeDirectory(path);
}

StatusOr<std::vector<std::string>> TestOs::List(const Path& directory) {
  TK_RETURN_IF_ERROR(Before("list", directory));
  return base_.List(directory);
}

Status TestOs::SyncDirectory(const Path& directory) {
  TK_RETURN_IF_ERROR(Before("sync", directory));
  return base_.SyncDirectory(directory);
}

std::unique_ptr<File> TestOs::OpenFileSystem(const Path& directory) {
  if (!Before("open file system", directory).ok()) return nullptr;
  std::unique_ptr<File> whole = base_.OpenFileSystem(directory);
  return whole ? std::make_unique<HookedFile>(*this, directory, std::move(whole)) : nullptr;
}

StatusOr<DiskSpace> TestOs::Space(const Path& directory) {
  TK_RETURN_IF_ERROR(Before("stat", directory));
  const std::scoped_lock lock(mutex_);
  return space_ ? *space_ : base_.Space(directory);
}

}  // namespace tensorkeep
