#include "core/http/local_peer.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <fstream>
#include <optional>
#include <sstream>

#include <absl/cleanup/cleanup.h>

namespace tensorkeep {
namespace {

// An IPv6 address in network order, or an IPv4 address mapped into one.
using IpAddress = std::array<uint32_t, 4>;

struct Socket {
  uid_t uid = 0;
  // Zero once its process has closed it. The kernel then reports root as its user.
  uint64_t inode = 0;
};

IpAddress ParseIp(const std::string& text) {
  IpAddress address{};
  const std::string mapped = text.find(':') == std::string::npos ? "::ffff:" + text : text;
  inet_pton(AF_INET6, mapped.c_str(), address.data());
  return address;
}

bool IsIpv4(const IpAddress& address) {
  return address[0] == 0 && address[1] == 0 && address[2] == htonl(0xffff);
}

// Finds the client's socket with one sock_diag lookup, however many connections there are. Returns
// an error if the kernel gives no answer.
StatusOr<std::optional<Socket>> AskKernel(const TcpEnd& client, const TcpEnd& server) {
  const int netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (netlink < 0) return Error(StatusCode::kUnimplemented, "no sock_diag");
  const absl::Cleanup closer = [netlink] { close(netlink); };

  const IpAddress from = ParseIp(client.address);
  const IpAddress to = ParseIp(server.address);
  const size_t first_word = IsIpv4(from) ? 3 : 0;
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {.nlmsg_len = sizeof(request),
                    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                    .nlmsg_flags = NLM_F_REQUEST};
  request.body.sdiag_family = IsIpv4(from) ? AF_INET : AF_INET6;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = htons(client.port);
  id.idiag_dport = htons(server.port);
  std::copy(from.begin() + first_word, from.end(), id.idiag_src);
  std::copy(to.begin() + first_word, to.end(), id.idiag_dst);
  std::ranges::fill(id.idiag_cookie, INET_DIAG_NOCOOKIE);

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  if (send(netlink, &request, sizeof(request), 0) < 0 ||
      recv(netlink, &answer, sizeof(answer), MSG_DONTWAIT) < 0 ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    // A kernel without tcp_diag gives the same error as for a socket that is not there.
    return Error(StatusCode::kUnimplemented, "sock_diag has no answer");
  }
  // Where there is no such connection, the kernel offers a listener on the client's port.
  if (answer.body.idiag_state == TCP_LISTEN) return std::nullopt;
  return Socket{answer.body.idiag_uid, answer.body.idiag_inode};
}

// Whether `text` is how /proc/net writes this end. It may be IPv4 or IPv6, in words of the kernel's
// byte order, which under an emulator differs from this program's.
bool IsWrittenAs(const TcpEnd& end, const std::string& text) {
  const IpAddress address = ParseIp(end.address);
  for (const bool swapped : {false, true}) {
    std::string hex;
    for (const uint32_t word : address)
      hex += fmt::format("{:08X}", swapped ? __builtin_bswap32(word) : word);
    hex += fmt::format(":{:04X}", end.port);
    if (text == hex || (IsIpv4(address) && text == hex.substr(24))) return true;
  }
  return false;
}

// Scans all of /proc/net/tcp and tcp6, for kernels, sandboxes and emulators without sock_diag.
std::optional<Socket> SearchProc(const TcpEnd& client, const TcpEnd& server) {
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      std::istringstream fields(line);
      std::string local;
      std::string remote;
      std::string other;
      Socket found;
      fields >> other >> local >> remote >> other >> other >> other >> other >> found.uid >>
          other >> found.inode;
      if (fields && IsWrittenAs(client, local) && IsWrittenAs(server, remote)) return found;
    }
  }
  return std::nullopt;
}

}  // namespace

Status CheckIsOwnUser(const TcpEnd& client, const TcpEnd& server) {
  StatusOr<std::optional<Socket>> asked = AskKernel(client, server);
  std::optional<Socket> found = asked.value_or(std::nullopt);
  // Retry, since a read of the table can skip a line while other connections come and go.
  for (int tries = 0; !asked.ok() && !found && tries < 2; ++tries)
    found = SearchProc(client, server);
  const bool is_own = found && found->inode != 0 && (found->uid == 0 || found->uid == geteuid());
  return is_own ? OkStatus() : NotOwnUser();
}

Status NotOwnUser() {
  return Error(StatusCode::kPermissionDenied,
               "a server without tokens answers only its own Unix user and root; its operator can "
               "admit others with tokens, or everyone with `insecure`");
}

}  // namespace tensorkeep
