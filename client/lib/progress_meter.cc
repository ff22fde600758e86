#include "client/lib/progress_meter.h"

#include <algorithm>

namespace tensorkeep {

void ProgressMeter::Task::Reach(uint64_t bytes) {
  done_ = bytes;
  if (done_ <= counted_) return;
  meter_.Add(done_ - counted_);
  counted_ = done_;
}

void ProgressMeter::Add(uint64_t bytes) {
  if (!control_.on_progress) return;
  const std::scoped_lock lock(mutex_);
  done_bytes_ = std::min(total_bytes_, done_bytes_ + bytes);
  control_.on_progress({done_bytes_, total_bytes_});
}

}  // namespace tensorkeep
