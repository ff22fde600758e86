// TCP on loopback, for the relay and the probes.
#pragma once

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstdint>

namespace tensorkeep::bench {

inline sockaddr_in LoopbackAt(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

inline int WithoutDelay(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return socket;
}

// Returns -1 on failure.
inline int ConnectTo(uint16_t port) {
  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address = LoopbackAt(port);
  const int result =
      connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
  return result == 0 ? WithoutDelay(connection) : -1;
}

// Listens on a free port until the process ends. `port` is 0 on failure.
struct Listener {
  Listener() {
    sockaddr_in address = LoopbackAt(0);
    socklen_t size = sizeof(address);
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(descriptor, generic, size) == 0 && listen(descriptor, SOMAXCONN) == 0 &&
        getsockname(descriptor, generic, &size) == 0)
      port = ntohs(address.sin_port);
  }

  int Accept() const { return WithoutDelay(accept(descriptor, nullptr, nullptr)); }

  const int descriptor = socket(AF_INET, SOCK_STREAM, 0);
  uint16_t port = 0;
};

}  // namespace tensorkeep::bench
