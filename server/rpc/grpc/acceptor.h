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
#include "core/http/local_peer.h"

namespace tensorkeep::server {

struct Accepted {
  int listener;
  // The socket is non-blocking, and its recipient must close it.
  int socket;
  TcpEnd client;
  TcpEnd server;
  // At least half of the file descriptors that connections may have are in use.
  bool is_crowded;
};

// Listens until it is destroyed. It reserves some of the process's file descriptors for files; when
// the rest are in use, new clients wait in the listen backlog.
class Acceptor {
 public:
  // `address` is HOST:PORT. A name stands for all of its addresses, and port 0 for any free one.
  static StatusOr<std::unique_ptr<Acceptor>> Listen(const std::string& address);

  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

  int port() const { return port_; }

  // Starts a thread that accepts connections and calls `take` for each.
  void Start(std::function<void(const Accepted&)> take);

  // Returns an error, with the cause, if new clients have been kept waiting for some seconds.
  Status CheckIsAccepting() const;

 private:
  using Clock = std::chrono::steady_clock;

  Acceptor() = default;
  // Returns an errno, or 0.
  int Bind(const std::string& address);
  // Returns false if no file descriptor is available for the connection.
  bool AcceptOne(int listener, const std::function<void(const Accepted&)>& take);

  std::vector<int> listeners_;
  int port_ = 0;
  std::atomic<Clock::time_point> blocked_since_ = Clock::time_point::max();
  std::jthread thread_;
};

}  // namespace tensorkeep::server
