#include "core/http/connection_threads.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/quantity.h"
#include "core/base/stop.h"

namespace tensorkeep {
namespace {

// Returns the client's port if the descriptor is a connection to `port`, and otherwise 0.
int ClientPortOf(int descriptor, int port) {
  // The port is at the same offset in sockaddr_in, so this works for IPv4 too.
  sockaddr_in6 address{};
  socklen_t size = sizeof(address);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  const bool is_ours = getsockname(descriptor, generic, &size) == 0 &&
                       (address.sin6_family == AF_INET || address.sin6_family == AF_INET6) &&
                       ntohs(address.sin6_port) == port &&
                       getpeername(descriptor, generic, &size) == 0;
  return is_ours ? ntohs(address.sin6_port) : 0;
}

}  // namespace

ConnectionThreads::ConnectionThreads(int port, int most_connections)
    : port_(port),
      most_connections_(most_connections),
      watcher_(std::bind_front(&ConnectionThreads::Watch, this)) {}

void ConnectionThreads::Run(std::function<void()> serve) {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [this] { return running_ < most_connections_; });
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

std::shared_ptr<void> ConnectionThreads::Spare(int client_port) {
  const std::scoped_lock lock(mutex_);
  return {nullptr, [this, entry = spared_ports_.insert(client_port)](void* /*nothing*/) {
            const std::scoped_lock ending(mutex_);
            spared_ports_.erase(entry);
          }};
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
    const bool is_urgent = finishing_ || running_ == most_connections_;
    const std::multiset<int> spared = finishing_ ? std::multiset<int>() : spared_ports_;
    lock.unlock();
    if (!is_idle && descriptors_) CutOffOlderThan(std::chrono::seconds(is_urgent ? 1 : 30), spared);
  }
}

void ConnectionThreads::CutOffOlderThan(Clock::duration age,
                                        const std::multiset<int>& spared_ports) {
  const Clock::time_point now = Clock::now();
  std::map<uint64_t, Clock::time_point> seen;
  rewinddir(descriptors_.get());
  while (const dirent* const entry = readdir(descriptors_.get())) {
    const auto number = static_cast<int>(ParseUnsigned(entry->d_name).value_or(0));
    const int client_port = ClientPortOf(number, port_);
    if (client_port == 0 || spared_ports.contains(client_port)) continue;
    // Work on a duplicate, since the connection's thread may close the descriptor at any time and
    // its number may be reused.
    const int copy = fcntl(number, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) continue;
    if (struct stat socket{};
        ClientPortOf(copy, port_) == client_port && fstat(copy, &socket) == 0) {
      const Clock::time_point since = first_seen_.try_emplace(socket.st_ino, now).first->second;
      seen.emplace(socket.st_ino, since);
      if (now - since >= age) shutdown(copy, SHUT_RDWR);
    }
    close(copy);
  }
  first_seen_ = std::move(seen);
}

}  // namespace tensorkeep
