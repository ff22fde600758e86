// A counting semaphore with a bounded queue, which limits the calls that hold much memory.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <list>
#include <mutex>

namespace tensorkeep::server {

// Safe to use from several threads.
class Slots {
 public:
  Slots(size_t count, size_t most_waiting) : free_(count), most_waiting_(most_waiting) {}

  // Waits for a slot, first come first served. Returns false if the queue is full, or on timeout.
  bool Take(std::chrono::milliseconds timeout);
  void Return();

  size_t waiting() const;

 private:
  struct Waiter {
    std::condition_variable turn;
    bool granted = false;
  };

  mutable std::mutex mutex_;
  size_t free_;
  const size_t most_waiting_;
  std::list<Waiter*> queue_;
};

}  // namespace tensorkeep::server
