#include "core/os/ballast.h"

namespace tensorkeep {

std::optional<uint64_t> Ballast::Size() {
  if (!file_) file_ = os_.Open(path_, OpenMode::kOpenOrCreate).value_or(nullptr);
  if (!file_) return std::nullopt;
  const StatusOr<FileInfo> info = file_->Stat();
  return info.ok() ? std::optional(info->size) : std::nullopt;
}

void Ballast::Refill(uint64_t database_bytes) {
  const uint64_t wanted = RoundUp(database_bytes + kMiB, 2 * kMiB);
  const uint64_t lacking = SaturatingSub(wanted, Size().value_or(wanted));
  if (lacking == 0) return;
  const StatusOr<DiskSpace> space = os_.Space(path_.parent_path());
  if (space.ok() && space->free_bytes >= 2 * lacking) file_->Allocate(wanted).IgnoreError();
}

bool Ballast::Shed() {
  constexpr uint64_t kStepBytes = 64 * kKiB;
  const uint64_t size = Size().value_or(0);
  return size > 0 && file_->Truncate(SaturatingSub(size, kStepBytes)).ok();
}

}  // namespace tensorkeep
