// One gRPC server, which is handed its connections.
#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <string>

#include <grpcpp/grpcpp.h>

#include "server/rpc/grpc/acceptor.h"
#include "server/rpc/dispatcher.h"

namespace tensorkeep::server {

// gRPC has no settings for single connections, so each kind of connection has its own endpoint.
struct EndpointOptions {
  TlsFiles tls;
  // After this, a client is asked to make its further calls on a new connection.
  std::chrono::milliseconds connection_age;
  // An error is the answer to every call.
  Status admitted;
};

class Endpoint : private grpc::Service {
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
  void Add(Dispatcher& dispatcher, const Handler& handler, const Status& admitted);

  std::list<std::string> paths_;  // gRPC keeps pointers into these.
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> connections_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace tensorkeep::server
