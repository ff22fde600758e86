#include "server/objects/s3/spools.h"

#include <algorithm>

#include "core/base/quantity.h"

namespace tensorkeep::server {
namespace {

// The size of the largest segment, with its index. A manifest can be far larger, but its file is
// not pooled, and its size should not decide whether the server is ready for other clients.
constexpr uint64_t kSpoolBytes = 65 * kMiB;

}  // namespace

StatusOr<std::unique_ptr<File>> Spools::Take(uint64_t max_size) {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    std::unique_ptr<File> file = std::move(idle_.back());
    idle_.pop_back();
    return file;
  }
  StatusOr<std::unique_ptr<File>> file = os_.Open(folder_, OpenMode::kTemporary);
  TK_RETURN_IF_ERROR(NoteWrite(file.status(), max_size));
  return file;
}

void Spools::GiveBack(std::unique_ptr<File> file, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (size <= kSpoolBytes && !needed_bytes_) idle_.push_back(std::move(file));
}

Status Spools::NoteWrite(const Status& status, uint64_t max_size) {
  if (status.ok()) return status;
  if (absl::IsResourceExhausted(status)) {
    const std::scoped_lock lock(mutex_);
    needed_bytes_ =
        std::max(needed_bytes_.value_or(0), std::clamp(max_size, kBlockBytes, kSpoolBytes));
    // The idle files may be what fills the disk.
    idle_.clear();
  }
  return Error(StatusCode::kUnavailable, "the spool: {}", MessageOf(status));
}

Status Spools::CheckRoom() {
  const std::scoped_lock lock(mutex_);
  if (!needed_bytes_) return OkStatus();
  if (const Status room = TryRoomFor(*needed_bytes_); !room.ok()) {
    return Error(StatusCode::kUnavailable, "the spool {} has no room for an object of {}: {}",
                 folder_.string(), FormatSize(*needed_bytes_), MessageOf(room));
  }
  needed_bytes_.reset();
  return OkStatus();
}

// Both tests are needed: free space does not show a quota, and not every file system allocates.
Status Spools::TryRoomFor(uint64_t size) {
  TK_ASSIGN_OR_RETURN(const DiskSpace space, os_.Space(folder_));
  if (space.free_bytes < size)
    return Error(StatusCode::kResourceExhausted, "only {} is free", FormatSize(space.free_bytes));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, os_.Open(folder_, OpenMode::kTemporary));
  return file->Allocate(size);
}

}  // namespace tensorkeep::server
