#include "core/os/local_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <fstream>

#include "core/base/hash.h"

namespace tensorkeep {

namespace {

struct Address {
  static constexpr socklen_t kNameOffset = offsetof(sockaddr_un, sun_path) + 1;

  Address() = default;
  explicit Address(std::string_view name)
      : size(kNameOffset + name.copy(value.sun_path + 1, sizeof(value.sun_path) - 1)) {}

  sockaddr* generic() { return reinterpret_cast<sockaddr*>(&value); }
  std::string name() const { return {value.sun_path + 1, SaturatingSub(size, kNameOffset)}; }

  sockaddr_un value = {.sun_family = AF_UNIX};
  socklen_t size = sizeof(value);
};

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(LocalSocket::kMostDescriptors * sizeof(int))> bytes = {};
};

Status SocketError(const char* action) { return absl::ErrnoToStatus(errno, action); }

}  // namespace

std::string LocalHostId() {
  std::string boot;
  struct stat network = {};
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot) ||
      stat("/proc/self/ns/net", &network) != 0) {
    return "";
  }
  return HashOf(AsBytes(fmt::format("{} {}", boot, network.st_ino))).Encode();
}

StatusOr<LocalSocket> LocalSocket::Bind(std::string_view peer) {
  Descriptor created(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (created.number() < 0) return SocketError("socket");
  constexpr timeval kSendTimeout = {.tv_sec = 2};
  if (setsockopt(created.number(), SOL_SOCKET, SO_SNDTIMEO, &kSendTimeout, sizeof(kSendTimeout)) !=
      0)
    return SocketError("setsockopt");
  // Connect before the socket has a name, so that nobody else can have sent to it.
  if (Address other(peer);
      !peer.empty() && connect(created.number(), other.generic(), other.size) != 0)
    return SocketError("connect");
  std::string name = "tensorkeep-" + RandomHash().Hex();
  if (Address own(name); bind(created.number(), own.generic(), own.size) != 0)
    return SocketError("bind");
  return LocalSocket(std::move(created), std::move(name), !peer.empty());
}

Status LocalSocket::Send(std::string_view to, std::string_view text,
                         std::span<const Descriptor> descriptors) const {
  if (descriptors.size() > kMostDescriptors) return Invalid("too many descriptors for a datagram");
  Address receiver(to);
  iovec data = {const_cast<char*>(text.data()), text.size()};
  msghdr message = {
      .msg_name = &receiver.value, .msg_namelen = receiver.size, .msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!descriptors.empty()) {
    std::vector<int> numbers;
    for (const Descriptor& descriptor : descriptors) numbers.push_back(descriptor.number());
    const size_t size = numbers.size() * sizeof(int);
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* const header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(size);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), numbers.data(), size);
  }
  while (sendmsg(socket_.number(), &message, MSG_NOSIGNAL | (has_peer_ ? 0 : MSG_DONTWAIT)) < 0) {
    if (errno != EINTR) return SocketError("send");
  }
  return OkStatus();
}

StatusOr<Datagram> LocalSocket::Receive(std::chrono::milliseconds timeout) const {
  pollfd waiting = {.fd = socket_.number(), .events = POLLIN};
  int ready = 0;
  do {
    ready = poll(&waiting, 1, static_cast<int>(timeout.count()));
  } while (ready < 0 && errno == EINTR);
  if (ready == 0) return Error(StatusCode::kDeadlineExceeded, "no datagram has arrived");

  Address sender;
  Datagram datagram = {.text = std::string(kMostTextBytes, '\0')};
  iovec data = {datagram.text.data(), datagram.text.size()};
  ControlBuffer control;
  msghdr message = {.msg_name = &sender.value,
                    .msg_namelen = sender.size,
                    .msg_iov = &data,
                    .msg_iovlen = 1,
                    .msg_control = has_peer_ ? control.bytes.data() : nullptr,
                    .msg_controllen = has_peer_ ? control.bytes.size() : 0};
  const ssize_t size = recvmsg(socket_.number(), &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (size < 0) return SocketError("receive");
  datagram.text.resize(size);
  sender.size = message.msg_namelen;
  datagram.sender = sender.name();

  const cmsghdr* const header = CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(header) + at, sizeof(number));
      datagram.descriptors.emplace_back(number);
    }
  }
  return datagram;
}

void LocalSocket::Interrupt() const { shutdown(socket_.number(), SHUT_RD); }

}  // namespace tensorkeep
