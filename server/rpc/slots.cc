#include "server/rpc/slots.h"

namespace tensorkeep::server {

bool Slots::Take(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (free_ > 0) {
    --free_;
    return true;
  }
  if (queue_.size() >= most_waiting_) return false;
  Waiter waiter;
  const auto place = queue_.insert(queue_.end(), &waiter);
  if (!waiter.turn.wait_for(lock, timeout, [&] { return waiter.granted; })) queue_.erase(place);
  return waiter.granted;
}

void Slots::Return() {
  const std::scoped_lock lock(mutex_);
  if (queue_.empty()) {
    ++free_;
    return;
  }
  queue_.front()->granted = true;
  queue_.front()->turn.notify_one();
  queue_.pop_front();
}

size_t Slots::waiting() const {
  const std::scoped_lock lock(mutex_);
  return queue_.size();
}

}  // namespace tensorkeep::server
