// Hands read-only descriptors of segments to clients on this host.
//
//   1. Locate checks the caller's rights and lease, and has a ticket issued for the segments.
//   2. The client sends the ticket's first secret to the office's socket.
//   3. The office opens the segments, and answers with the second secret and the descriptors.
//
// A segment holds chunks of one project only, so whoever may read one of them may read all.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "core/base/hash.h"
#include "core/os/local_socket.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

// Safe to use from several threads.
class TicketOffice {
 public:
  // `folder` holds the segments. Answers until it is destroyed.
  static StatusOr<std::unique_ptr<TicketOffice>> Open(Path folder);

  const std::string& host() const { return host_; }

  // Returns a ticket that works once, for at most LocalSocket::kMostDescriptors segments.
  v1::Ticket Issue(std::vector<Hash> segments);

 private:
  using Clock = std::chrono::steady_clock;

  struct Issued {
    std::vector<Hash> segments;
    std::string server_secret;
    Clock::time_point expiry;
  };

  TicketOffice(Path folder, std::string host, LocalSocket socket);

  void Serve(const std::stop_token& stop);
  void Redeem(const Datagram& request);

  const Path folder_;
  const std::string host_;
  const LocalSocket socket_;
  std::mutex mutex_;
  // By the hash of the client's secret, so that the time of a look-up reveals nothing.
  std::map<std::string, Issued> issued_;
  std::jthread thread_;
};

}  // namespace tensorkeep::server
