// Keeping slow HTTP clients from holding up the others.
#pragma once

#include <dirent.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

namespace tensorkeep {

// Gives each connection a thread, up to a limit, and cuts off those that last too long: after half
// a minute, or after a second or two if others are waiting or the server is stopping. httplib
// bounds each read, but not a request, and does not say which sockets it has. So they are found
// among the process's descriptors, by their port.
class ConnectionThreads {
 public:
  ConnectionThreads(int port, int most_connections);

  // Runs `serve` on a new thread, after waiting until the number of threads is below the limit.
  void Run(std::function<void()> serve);

  // Until the result is destroyed, only Finish cuts off the connections from this port. Call it
  // once a request has arrived, since its answer may rightly take long.
  std::shared_ptr<void> Spare(int client_port);

  // Returns once every connection has ended.
  void Finish();

 private:
  using Clock = std::chrono::steady_clock;

  void Watch(const std::stop_token& stop);
  void CutOffOlderThan(Clock::duration age, const std::multiset<int>& spared_ports);

  const int port_;
  const int most_connections_;
  // Opened in advance, since file descriptors may have run out by the time it is needed.
  const std::unique_ptr<DIR, int (*)(DIR*)> descriptors_{opendir("/proc/self/fd"), closedir};
  // When each socket was first seen, by inode. Only the watcher thread uses this.
  std::map<uint64_t, Clock::time_point> first_seen_;

  std::mutex mutex_;
  std::condition_variable ended_;
  int running_ = 0;
  std::multiset<int> spared_ports_;
  bool finishing_ = false;
  std::jthread watcher_;
};

}  // namespace tensorkeep
