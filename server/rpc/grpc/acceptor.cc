#include "server/rpc/grpc/acceptor.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/base/quantity.h"
#include "core/base/stop.h"
#include "core/base/text.h"
#include "core/config/address.h"

namespace tensorkeep::server {
namespace {

uint64_t DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

// The kernel hands out the lowest free number. So if connections get only numbers below this one,
// those above it are always there for files.
uint64_t ConnectionLimit() {
  const uint64_t limit = DescriptorLimit();
  return limit - std::min<uint64_t>(limit / 4, 1024);
}

void SetOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof(value));
}

TcpEnd EndOf(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), static_cast<int>(ParseUnsigned(port.data()).value_or(0))};
}

// `ask` is getsockname or getpeername.
template <typename Ask>
TcpEnd EndOf(int socket, Ask ask) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  ask(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return EndOf(reinterpret_cast<sockaddr*>(&address), size);
}

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList LookUp(const std::string& host, int port) {
  const addrinfo wanted = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found);
  return {error == 0 ? found : nullptr, freeaddrinfo};
}

// Resolves `host` to its numeric addresses.
std::set<std::string> AddressesOf(std::string host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host == "0.0.0.0" || host == "::") return {"0.0.0.0", "::"};
  std::set<std::string> addresses;
  const AddressList list = LookUp(host, 0);
  for (const addrinfo* each = list.get(); each != nullptr; each = each->ai_next)
    addresses.insert(EndOf(each->ai_addr, each->ai_addrlen).address);
  return addresses;
}

}  // namespace

StatusOr<std::unique_ptr<Acceptor>> Acceptor::Listen(const std::string& address) {
  TK_RETURN_IF_ERROR(CheckAddress(address));
  const size_t colon = address.rfind(':');
  std::unique_ptr<Acceptor> acceptor(new Acceptor());
  acceptor->port_ = static_cast<int>(ParseUnsigned(address.substr(colon + 1)).value_or(0));
  const bool any_port = acceptor->port_ == 0;
  std::string cause = "the address is not this machine's";
  for (const std::string& each : AddressesOf(address.substr(0, colon))) {
    // Many machines lack IPv6, so binding one address is enough. But a port in use on any address
    // is an error.
    const int error = acceptor->Bind(each);
    if (error == EACCES) cause = "this user may not use that port";
    if (error != EADDRINUSE || any_port) continue;
    return Error(StatusCode::kFailedPrecondition,
                 "cannot listen on {}: the port is in use, perhaps by another server",
                 Printable(address));
  }
  if (!acceptor->listeners_.empty()) return acceptor;
  return Error(StatusCode::kFailedPrecondition, "cannot listen on {}: {}", Printable(address),
               cause);
}

int Acceptor::Bind(const std::string& address) {
  const AddressList found = LookUp(address, port_);
  if (!found) return EADDRNOTAVAIL;
  const int listener = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (listener < 0) return errno;
  SetOption(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (found->ai_family == AF_INET6) SetOption(listener, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  // The kernel caps the backlog at its own limit.
  if (bind(listener, found->ai_addr, found->ai_addrlen) != 0 || listen(listener, INT_MAX) != 0) {
    const int error = errno;
    close(listener);
    return error;
  }
  listeners_.push_back(listener);
  port_ = EndOf(listener, getsockname).port;
  return 0;
}

Acceptor::~Acceptor() {
  thread_.request_stop();
  // Shutting the listeners down wakes the thread from its poll.
  for (const int listener : listeners_) shutdown(listener, SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
  for (const int listener : listeners_) close(listener);
}

void Acceptor::Start(std::function<void(const Accepted&)> take) {
  thread_ = std::jthread([this, take = std::move(take)](const std::stop_token& stop) {
    std::vector<pollfd> waiting;
    waiting.reserve(listeners_.size());
    for (const int listener : listeners_) waiting.push_back({.fd = listener, .events = POLLIN});
    while (!stop.stop_requested()) {
      poll(waiting.data(), waiting.size(), /*timeout=*/1000);
      bool blocked = false;
      for (const pollfd& each : waiting) blocked |= each.revents != 0 && !AcceptOne(each.fd, take);
      blocked_since_ =
          blocked ? std::min(blocked_since_.load(), Clock::now()) : Clock::time_point::max();
      if (blocked) SleepFor(std::chrono::milliseconds(10), stop).IgnoreError();
    }
  });
}

bool Acceptor::AcceptOne(int listener, const std::function<void(const Accepted&)>& take) {
  const uint64_t limit = ConnectionLimit();
  const int lowest_free = fcntl(listener, F_DUPFD_CLOEXEC, 0);
  if (lowest_free < 0) return false;
  close(lowest_free);
  if (std::cmp_greater_equal(lowest_free, limit)) return false;

  const int socket = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (socket < 0) return errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM;
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  take({listener, socket, EndOf(socket, getpeername), EndOf(socket, getsockname),
        std::cmp_greater_equal(socket, limit / 2)});
  return true;
}

Status Acceptor::CheckIsAccepting() const {
  if (blocked_since_.load() > Clock::now() - std::chrono::seconds(2)) return OkStatus();
  return Error(StatusCode::kUnavailable,
               "new clients have to wait, since only {} files may be open; raise `ulimit -Hn`",
               DescriptorLimit());
}

}  // namespace tensorkeep::server
