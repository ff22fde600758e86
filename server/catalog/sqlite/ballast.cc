#include "server/catalog/sqlite/ballast.h"

namespace tensorkeep::server {

bool Ballast::Open() {
  if (file_) return true;
  StatusOr<std::unique_ptr<File>> file = os_.Open(path_, OpenMode::kOpenOrCreate);
  if (!file.ok()) return false;
  const StatusOr<FileInfo> info = (*file)->Stat();
  if (!info.ok()) return false;
  file_ = *std::move(file);
  size_ = info->size;
  return true;
}

void Ballast::Refill(uint64_t database_bytes) {
  const uint64_t wanted = RoundUp(database_bytes + kMiB, 2 * kMiB);
  if (!Open() || size_ >= wanted) return;
  const StatusOr<DiskSpace> space = os_.Space(path_.parent_path());
  if (space.ok() && space->free_bytes >= 2 * (wanted - size_) && file_->Allocate(wanted).ok())
    size_ = wanted;
}

bool Ballast::Shed() {
  constexpr uint64_t kStepBytes = 64 * kKiB;
  if (!Open() || size_ == 0 || !file_->Truncate(Excess(size_, kStepBytes)).ok()) return false;
  size_ = Excess(size_, kStepBytes);
  return true;
}

}  // namespace tensorkeep::server
