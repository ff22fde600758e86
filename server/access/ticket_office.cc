#include "server/access/ticket_office.h"

#include <algorithm>

#include "core/base/secret.h"
#include "core/format/objects.h"

namespace tensorkeep::server {

TicketOffice::TicketOffice(Path folder, std::string host, LocalSocket socket)
    : folder_(std::move(folder)),
      host_(std::move(host)),
      socket_(std::move(socket)),
      thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

StatusOr<std::unique_ptr<TicketOffice>> TicketOffice::Open(Path folder) {
  std::string host = LocalHostId();
  if (host.empty()) return NotFound("/proc does not identify this host");
  TK_ASSIGN_OR_RETURN(LocalSocket socket, LocalSocket::Bind());
  return std::unique_ptr<TicketOffice>(
      new TicketOffice(std::move(folder), std::move(host), std::move(socket)));
}

v1::Ticket TicketOffice::Issue(std::vector<Hash> segments) {
  constexpr std::chrono::seconds kLifetime{10};
  constexpr size_t kMostIssued = 4096;
  v1::Ticket ticket;
  ticket.set_socket(socket_.name());
  ticket.set_host(host_);
  ticket.set_client_secret(RandomHash().Encode());
  ticket.set_server_secret(RandomHash().Encode());

  const std::scoped_lock lock(mutex_);
  // Only tickets that nobody presents pile up. A client whose ticket is dropped falls back to Read.
  if (issued_.size() == kMostIssued)
    issued_.erase(
        std::ranges::min_element(issued_, {}, [](const auto& each) { return each.second.expiry; }));
  issued_[HashOfSecret(ticket.client_secret())] = {std::move(segments), ticket.server_secret(),
                                                   Clock::now() + kLifetime};
  return ticket;
}

void TicketOffice::Serve(const std::stop_token& stop) {
  const std::stop_callback interrupt(stop, [this] { socket_.Interrupt(); });
  while (!stop.stop_requested()) {
    if (const StatusOr<Datagram> request = socket_.Receive(std::chrono::minutes(1)); request.ok())
      Redeem(*request);
  }
}

void TicketOffice::Redeem(const Datagram& request) {
  std::unique_lock lock(mutex_);
  const auto ticket = issued_.extract(HashOfSecret(request.text));
  lock.unlock();
  // A stranger gets no answer, since answers that nobody reads would fill the socket's buffer.
  if (!ticket) return;

  // An answer that lacks descriptors sends the client to Read, which reports any cause.
  std::vector<Descriptor> descriptors;
  if (Clock::now() < ticket.mapped().expiry) {
    for (const Hash& segment : ticket.mapped().segments) {
      StatusOr<Descriptor> opened =
          Descriptor::OpenToShare(folder_ / ObjectName(segment, kSegmentKind));
      if (!opened.ok()) break;
      descriptors.push_back(*std::move(opened));
    }
  }
  socket_.Send(request.sender, ticket.mapped().server_secret, descriptors).IgnoreError();
}

}  // namespace tensorkeep::server
