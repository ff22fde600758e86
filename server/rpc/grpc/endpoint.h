// One gRPC server, which is handed its connections.
#pragma once

#include <chrono>
#include <memory>

#include <grpcpp/grpcpp.h>

#include "core/wire/raw_calls.h"
#include "server/rpc/dispatcher.h"
#include "server/rpc/grpc/acceptor.h"

namespace tensorkeep::server {

// gRPC has no settings for single connections, so each kind of connection has its own endpoint.
struct EndpointOptions {
  TlsFiles tls;
  // After this, a client is asked to make its further calls on a new connection.
  std::chrono::milliseconds connection_age;
  // An error is the answer to every call.
  Status admitted;
};

class Endpoint {
 public:
  // The dispatcher must outlive it.
  static StatusOr<std::unique_ptr<Endpoint>> Start(Dispatcher& dispatcher,
                                                   const EndpointOptions& options);

  void Take(const Accepted& connection);

  // What health checks are told of the service.
  void SetReady(bool ready);

  // Takes no new calls, cancels those that still run at the deadline, and waits for their handlers.
  void Drain(std::chrono::system_clock::time_point deadline);

 private:
  Endpoint() = default;
  void Add(Dispatcher& dispatcher, const Method& method, const Status& admitted);

  wire::RawService service_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> connections_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace tensorkeep::server
