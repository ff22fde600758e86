#include "tests/bench/programs/relay.h"

#include <unistd.h>

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "core/base/bytes.h"
#include "tests/bench/programs/sockets.h"

namespace tensorkeep::bench {

namespace {

using Clock = std::chrono::steady_clock;
using Buffer = std::array<std::byte, 256 * kKiB>;

// One direction of the link, which all connections share.
class Direction {
 public:
  explicit Direction(const Link& link) : link_(link) {}

  // Returns when bytes that are sent now will arrive.
  Clock::time_point Schedule(size_t size) {
    const std::scoped_lock lock(mutex_);
    free_at_ = std::max(free_at_, Clock::now());
    if (link_.bytes_per_second > 0) {
      free_at_ += duration_cast<Clock::duration>(
          std::chrono::duration<double>(static_cast<double>(size) / link_.bytes_per_second));
    }
    return free_at_ + link_.round_trip / 2;
  }

  // Buffers are kept for ever, since fresh memory would be the bottleneck.
  std::unique_ptr<Buffer> TakeBuffer() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::make_unique_for_overwrite<Buffer>();
    std::unique_ptr<Buffer> buffer = std::move(idle_.back());
    idle_.pop_back();
    return buffer;
  }

  void Return(std::unique_ptr<Buffer> buffer) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(buffer));
  }

 private:
  const Link link_;
  std::mutex mutex_;
  Clock::time_point free_at_;
  std::vector<std::unique_ptr<Buffer>> idle_;
};

struct Packet {
  std::unique_ptr<Buffer> buffer;
  // Zero marks the end.
  size_t size;
  Clock::time_point arrival;
};

// Copies from one socket to the other until the first ends.
void Pump(int from, int to, Direction& direction) {
  std::mutex mutex;
  std::condition_variable added;
  std::deque<Packet> in_flight;
  const std::jthread receiver([&] {
    for (size_t size = 1; size > 0; added.notify_one()) {
      std::unique_ptr<Buffer> buffer = direction.TakeBuffer();
      size = std::max<ssize_t>(recv(from, buffer->data(), buffer->size(), 0), 0);
      const std::scoped_lock lock(mutex);
      in_flight.push_back({std::move(buffer), size, direction.Schedule(size)});
    }
  });
  for (size_t size = 1; size > 0;) {
    std::unique_lock lock(mutex);
    added.wait(lock, [&] { return !in_flight.empty(); });
    Packet packet = std::move(in_flight.front());
    in_flight.pop_front();
    lock.unlock();
    std::this_thread::sleep_until(packet.arrival);
    size = packet.size;
    send(to, packet.buffer->data(), size, MSG_NOSIGNAL);
    direction.Return(std::move(packet.buffer));
  }
  shutdown(to, SHUT_WR);
}

}  // namespace

Status Relay(uint16_t target_port, const Link& link) {
  const Listener listener;
  if (listener.port == 0) return Error(StatusCode::kInternal, "cannot listen");
  fmt::print(stderr, "listening on 127.0.0.1:{}\n", listener.port);
  Direction out(link);
  Direction back(link);
  while (true) {
    std::thread([&, near = listener.Accept()] {
      const int far = ConnectTo(target_port);
      {
        const std::jthread answers([&] { Pump(far, near, back); });
        Pump(near, far, out);
      }
      close(near);
      close(far);
    }).detach();
  }
}

}  // namespace tensorkeep::bench
