// Accepting TCP connections. gRPC's own listener never recovers once descriptors have run out, and
// does not tell who is connecting.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "core/base/status.h"
#include "server/access/local_peer.h"

namespace tensorkeep::server {

struct Accepted {
  int listener;
  // Non-blocking. Whoever is given it must close it.
  int socket;
  TcpEnd client;
  TcpEnd server;
  // Half of the descriptors that connections may have are in use.
  bool is_crowded;
};

// Leaves some of the process's descriptors to its files. Clients for whom there is none wait in the
// kernel's queue. Listens until it is destroyed.
class Acceptor {
 public:
  // `address` is HOST:PORT. A name stands for all of its addresses, and port 0 for any free one.
  static StatusOr<std::unique_ptr<Acceptor>> Listen(const std::string& address);

  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

  int port() const { return port_; }

  // Calls `take` for each connection, on a thread of its own.
  void Start(std::function<void(const Accepted&)> take);

  // An error, with the cause, while clients have been kept waiting for some seconds.
  Status CheckIsAccepting() const;

 private:
  using Clock = std::chrono::steady_clock;

  Acceptor() = default;
  // Returns an errno, or 0.
  int Bind(const std::string& address);
  // False if there is no descriptor for it.
  bool AcceptOne(int listener, const std::function<void(const Accepted&)>& take);

  std::vector<int> listeners_;
  int port_ = 0;
  std::atomic<Clock::time_point> blocked_since_ = Clock::time_point::max();
  std::jthread thread_;
};

}  // namespace tensorkeep::server
