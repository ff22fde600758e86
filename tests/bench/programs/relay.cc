#include "tests/bench/programs/relay.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include <absl/time/time.h>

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
  size_t sent = 0;
};

// Copies from one socket to the other until the first ends. It never blocks.
class Pump {
 public:
  Pump(int from, int to, Direction& direction) : from_(from), to_(to), direction_(direction) {}

  bool is_done() const { return has_ended_ && in_flight_.empty(); }

  // What to wait for before the next Step. poll ignores a negative descriptor.
  pollfd source() const { return {.fd = has_ended_ ? -1 : from_, .events = POLLIN}; }
  pollfd sink() const { return {.fd = is_sink_full_ ? to_ : -1, .events = POLLOUT}; }
  Clock::time_point next_arrival() const {
    return in_flight_.empty() || is_sink_full_ ? Clock::time_point::max()
                                               : in_flight_.front().arrival;
  }

  void Step(bool is_readable) {
    if (is_readable) Receive();
    is_sink_full_ = false;
    while (next_arrival() <= Clock::now()) SendFirst();
  }

 private:
  void Receive() {
    std::unique_ptr<Buffer> buffer = direction_.TakeBuffer();
    const size_t size = std::max<ssize_t>(recv(from_, buffer->data(), buffer->size(), 0), 0);
    has_ended_ = size == 0;
    in_flight_.push_back({std::move(buffer), size, direction_.Schedule(size)});
  }

  void SendFirst() {
    Packet& packet = in_flight_.front();
    if (packet.size == 0) shutdown(to_, SHUT_WR);
    const ssize_t sent = send(to_, packet.buffer->data() + packet.sent, packet.size - packet.sent,
                              MSG_NOSIGNAL | MSG_DONTWAIT);
    is_sink_full_ = sent < 0 && errno == EAGAIN;
    if (is_sink_full_) return;
    // What a broken connection cannot take is dropped.
    packet.sent = sent < 0 ? packet.size : packet.sent + sent;
    if (packet.sent < packet.size) return;
    direction_.Return(std::move(packet.buffer));
    in_flight_.pop_front();
  }

  const int from_;
  const int to_;
  Direction& direction_;
  std::deque<Packet> in_flight_;
  bool has_ended_ = false;
  bool is_sink_full_ = false;
};

// Runs both pumps on one thread, since a thousand clients make several thousand connections.
void RunUntilDone(Pump out, Pump back) {
  while (!out.is_done() || !back.is_done()) {
    const Clock::time_point now = Clock::now();
    const timespec timeout = absl::ToTimespec(
        absl::FromChrono(std::max(std::min(out.next_arrival(), back.next_arrival()), now) - now));
    std::array waits = {out.source(), back.source(), out.sink(), back.sink()};
    ppoll(waits.data(), waits.size(), &timeout, nullptr);
    out.Step(waits[0].revents != 0);
    back.Step(waits[1].revents != 0);
  }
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
      if (far >= 0) RunUntilDone({near, far, out}, {far, near, back});
      close(near);
      close(far);
    }).detach();
  }
}

}  // namespace tensorkeep::bench
