#include "server/web/connection_threads.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/quantity.h"
#include "core/base/stop.h"

namespace tensorkeep::server {
namespace {

constexpr int kMostConnections = 64;

bool IsConnectionAt(int descriptor, int port) {
  // The port is at the same offset in sockaddr_in, so this works for IPv4 too.
  sockaddr_in6 address{};
  socklen_t size = sizeof(address);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  return getsockname(descriptor, generic, &size) == 0 &&
         (address.sin6_family == AF_INET || address.sin6_family == AF_INET6) &&
         ntohs(address.sin6_port) == port && getpeername(descriptor, generic, &size) == 0;
}

}  // namespace

ConnectionThreads::ConnectionThreads(int port)
    : port_(port), watcher_(std::bind_front(&ConnectionThreads::Watch, this)) {}

void ConnectionThreads::Run(std::function<void()> serve) {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [this] { return running_ < kMostConnections; });
  ++running_;
  std::thread([this, serve = std::move(serve)] {
    serve();
    std::unique_lock ending(mutex_);
    --running_;
    // Notify only at thread exit, so that the process cannot end before OpenSSL has cleaned up
    // after the thread.
    std::notify_all_at_thread_exit(ended_, std::move(ending));
  }).detach();
}

void ConnectionThreads::Finish() {
  std::unique_lock lock(mutex_);
  finishing_ = true;
  ended_.wait(lock, [this] { return running_ == 0; });
}

void ConnectionThreads::Watch(const std::stop_token& stop) {
  while (SleepFor(std::chrono::milliseconds(500), stop).ok()) {
    std::unique_lock lock(mutex_);
    const bool is_idle = running_ == 0;
    const bool is_urgent = finishing_ || running_ == kMostConnections;
    lock.unlock();
    if (!is_idle && descriptors_) CutOffOlderThan(std::chrono::seconds(is_urgent ? 1 : 30));
  }
}

void ConnectionThreads::CutOffOlderThan(Clock::duration age) {
  const Clock::time_point now = Clock::now();
  std::map<uint64_t, Clock::time_point> seen;
  rewinddir(descriptors_.get());
  while (const dirent* const entry = readdir(descriptors_.get())) {
    const auto number = static_cast<int>(ParseUnsigned(entry->d_name).value_or(0));
    if (!IsConnectionAt(number, port_)) continue;
    // Work on a duplicate, since the connection's thread may close the descriptor at any time and
    // its number may be reused.
    const int copy = fcntl(number, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) continue;
    if (struct stat socket{}; IsConnectionAt(copy, port_) && fstat(copy, &socket) == 0) {
      const Clock::time_point since = first_seen_.try_emplace(socket.st_ino, now).first->second;
      seen.emplace(socket.st_ino, since);
      if (now - since >= age) shutdown(copy, SHUT_RDWR);
    }
    close(copy);
  }
  first_seen_ = std::move(seen);
}

}  // namespace tensorkeep::server
