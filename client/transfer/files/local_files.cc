#include "client/transfer/files/local_files.h"

#include <cerrno>
#include <system_error>

#include "core/base/buffer_pool.h"
#include "core/base/stop.h"

namespace tensorkeep {

Status AsLocalError(const Status& status) {
  const bool misleading =
      absl::IsNotFound(status) || absl::IsDataLoss(status) || absl::IsOutOfRange(status);
  return misleading ? Status(StatusCode::kInvalidArgument, status.message()) : status;
}

class LocalFiles::LocalInput final : public formats::Input {
 public:
  LocalInput(std::shared_ptr<LocalFiles> files, Path path, const FileInfo& info)
      : Input(info.size), files_(std::move(files)), path_(std::move(path)), info_(info) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    return AsLocalError(ReadUnchanged(offset, into));
  }

 private:
  Status ReadUnchanged(uint64_t offset, MutableBytes into) const {
    TK_ASSIGN_OR_RETURN(const std::shared_ptr<File> file, files_->Open(path_));
    Status status = file->ReadAt(offset, into);
    TK_ASSIGN_OR_RETURN(const FileInfo now, file->Stat());
    if (now.size == info_.size && now.modified_ns == info_.modified_ns) return status;
    return Invalid("{} changed while it was being read; wait until it is complete", path_.string());
  }

  const std::shared_ptr<LocalFiles> files_;
  const Path path_;
  const FileInfo info_;
};

formats::InputPtr LocalFiles::InputOf(Path path, const FileInfo& info) {
  return std::make_shared<LocalInput>(shared_from_this(), std::move(path), info);
}

StatusOr<std::shared_ptr<File>> LocalFiles::Open(const Path& path) {
  constexpr size_t kMostOpen = 16;
  const std::scoped_lock lock(mutex_);
  for (const auto& [open_path, file] : open_) {
    if (open_path.native() == path.native()) return file;
  }
  TK_ASSIGN_OR_RETURN(std::shared_ptr<File> file, os_.Open(path, OpenMode::kRead));
  if (open_.size() == kMostOpen) open_.pop_front();
  return open_.emplace_back(path, std::move(file)).second;
}

StatusOr<formats::InputPtr> Spool(Os& os, std::FILE* stream, const std::stop_token& stop) {
  TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file, OpenTemporary(os));
  const PooledBuffer buffer(kMiB);
  uint64_t size = 0;
  while (std::feof(stream) == 0) {
    const size_t count = std::fread(buffer.bytes().data(), 1, kMiB, stream);
    const int error = errno;
    TK_RETURN_IF_ERROR(CheckStop(stop));
    if (std::ferror(stream) != 0)
      return Invalid("cannot read the input: {}", std::generic_category().message(error));
    TK_RETURN_IF_ERROR(Annotate(file->WriteAt(size, buffer.bytes().first(count)),
                                "the input is first copied to TMPDIR"));
    size += count;
  }
  return formats::InputOf(std::move(file), size);
}

}  // namespace tensorkeep
