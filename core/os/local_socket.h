// Unix datagram sockets that carry descriptors between processes on one host.
//
// Their names are in the abstract namespace, so they need no folder and leave no file behind. With
// datagrams there are no connections, which a stranger could hold open.
#pragma once

#include <chrono>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/os/descriptor.h"

namespace tensorkeep {

// Returns a value that is equal for processes that share an abstract namespace, or "" if it cannot
// be found out. GetServerInfoResponse.host defines it.
std::string LocalHostId();

struct Datagram {
  std::string sender;
  std::string text;
  std::vector<Descriptor> descriptors;
};

// Safe to use from several threads.
class LocalSocket {
 public:
  static constexpr size_t kMostTextBytes = 64;
  static constexpr size_t kMostDescriptors = 64;

  // Binds a socket to a new random name. With a `peer`, only that socket can send to it, and it can
  // receive descriptors. Without one, anyone can send to it, so their descriptors are dropped.
  static StatusOr<LocalSocket> Bind(std::string_view peer = "");

  const std::string& name() const { return name_; }

  // If the receiver's queue is full, a socket with a peer waits for up to two seconds. One without
  // fails at once, so that no receiver can hold it up.
  Status Send(std::string_view to, std::string_view text,
              std::span<const Descriptor> descriptors = {}) const;

  // Returns DEADLINE_EXCEEDED after the timeout. Longer text is cut to kMostTextBytes, and
  // descriptors are dropped if the process has no room for them.
  StatusOr<Datagram> Receive(std::chrono::milliseconds timeout) const;

  // Makes Receive return at once from now on, in any thread, with an empty datagram or an error.
  void Interrupt() const;

 private:
  LocalSocket(Descriptor socket, std::string name, bool has_peer)
      : socket_(std::move(socket)), name_(std::move(name)), has_peer_(has_peer) {}

  Descriptor socket_;
  std::string name_;
  bool has_peer_;
};

}  // namespace tensorkeep
