#include "core/os/appender.h"

#include <algorithm>

namespace tensorkeep {
namespace {

constexpr uint64_t kBufferBytes = 4 * kMiB;

}  // namespace

StatusOr<std::unique_ptr<Appender>> Appender::Create(Os& os, const Path& path, uint64_t max_size) {
  TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file, os.Open(path, OpenMode::kCreateDirect));
  if (max_size > kBufferBytes) TK_RETURN_IF_ERROR(file->Allocate(max_size));
  return std::unique_ptr<Appender>(new Appender(std::move(file), max_size));
}

Appender::Appender(std::unique_ptr<File> file, uint64_t max_size)
    : file_(std::move(file)),
      max_size_(max_size),
      filling_(std::min(kBufferBytes, RoundUp(max_size, kBlockBytes))) {}

StatusOr<MutableBytes> Appender::Reserve(uint64_t size) {
  if (!FitsWithin(offset_ + filled_, size, max_size_))
    return Error(StatusCode::kInternal, "a file has grown past its {} bytes", max_size_);
  if (filled_ + size > filling_.bytes().size()) {
    TK_RETURN_IF_ERROR(AwaitWrite());
    if (writing_.bytes().empty()) writing_ = PooledBuffer(filling_.bytes().size());
    std::swap(filling_, writing_);

    const Bytes blocks = writing_.bytes().first(RoundDown(filled_, kBlockBytes));
    filled_ -= blocks.size();
    CopyBytes(writing_.bytes().subspan(blocks.size(), filled_), filling_.bytes());
    write_ = std::async(std::launch::async, [this, blocks, offset = offset_] {
      return file_->WriteAt(offset, blocks);
    });
    offset_ += blocks.size();
  }
  return filling_.bytes().subspan(filled_, size);
}

Status Appender::Append(Bytes bytes) {
  while (!bytes.empty()) {
    TK_ASSIGN_OR_RETURN(const MutableBytes room, Reserve(std::min<uint64_t>(bytes.size(), kMiB)));
    CopyBytes(bytes.first(room.size()), room);
    Advance(room.size());
    bytes = bytes.subspan(room.size());
  }
  return OkStatus();
}

Status Appender::Finish() {
  const MutableBytes blocks = filling_.bytes().first(RoundUp(filled_, kBlockBytes));
  std::ranges::fill(blocks.subspan(filled_), std::byte{0});
  TK_RETURN_IF_ERROR(file_->WriteAt(offset_, blocks));
  TK_RETURN_IF_ERROR(AwaitWrite());
  TK_RETURN_IF_ERROR(file_->Truncate(offset_ + filled_));
  return file_->Sync();
}

}  // namespace tensorkeep
