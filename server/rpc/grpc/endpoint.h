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
  // Once a connection is this old, its client is asked to make further calls on a new one.
  std::chrono::milliseconds connection_age;
  // If this is an error, every call fails with it.
  Status admitted;
};

class Endpoint {
 public:
  // The dispatcher must outlive the endpoint.
  static StatusOr<std::unique_ptr<Endpoint>> Start(Dispatcher& dispatcher,
                                                   const EndpointOptions& options);

  void Take(const Accepted& connection);

  // Sets the status that health checks report for the service.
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
