#include "server/rpc/grpc/endpoint.h"

#include <mutex>

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "core/base/limits.h"
#include "server/rpc/grpc/server_call.h"

namespace tensorkeep::server {
namespace {

// gRPC reads the files again every second, for new connections.
StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsFrom(const TlsFiles& files) {
  if (!files.in_use()) return grpc::InsecureServerCredentials();
  TK_RETURN_IF_ERROR(files.Check());
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          files.key, files.certificate, files.client_authorities, /*refresh_interval_sec=*/1));
  options.watch_identity_key_cert_pairs();
  if (!files.client_authorities.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}

void Configure(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, wire::kLookaheadBytes);
  // A connection keeps its last read buffers, and a large job has thousands of connections. Past
  // the quota gRPC frees those buffers; it cancels a call only if that is not enough.
  builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, static_cast<int>(256 * kKiB));
  // All endpoints share the quota. It is never destroyed, since gRPC runs until the process ends.
  static const auto* const kQuota = &(new grpc::ResourceQuota())->Resize(384 * kMiB);
  builder.SetResourceQuota(*kQuota);
  // By default, a client that sends nothing would hold its file descriptor for two minutes.
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
  // Disable compression, since gRPC inflates a message before it checks the size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);

  const auto keepalive_ms = static_cast<int>(wire::kKeepalive.count());
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, keepalive_ms);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, keepalive_ms);
  // Ping idle connections too, so that those of a machine that has lost power are closed.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
}

}  // namespace

StatusOr<std::unique_ptr<Endpoint>> Endpoint::Start(Dispatcher& dispatcher,
                                                    const EndpointOptions& options) {
  TK_ASSIGN_OR_RETURN(const auto credentials, CredentialsFrom(options.tls));
  static std::once_flag plugins;
  std::call_once(plugins, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  std::unique_ptr<Endpoint> endpoint(new Endpoint());
  for (const Method& method : dispatcher.methods())
    endpoint->Add(dispatcher, method, options.admitted);

  grpc::ServerBuilder builder;
  Configure(builder);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                             static_cast<int>(options.connection_age.count()));
  // Calls normally outlive the connection's age limit. A refused client could use one only to hold
  // the connection open, so it gets a short grace period.
  if (!options.admitted.ok())
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, 1000);
  endpoint->connections_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
  builder.RegisterService(&endpoint->service_);
  endpoint->server_ = builder.BuildAndStart();
  if (!endpoint->server_) return Error(StatusCode::kInternal, "gRPC did not start");
  endpoint->SetReady(options.admitted.ok());
  return endpoint;
}

void Endpoint::Add(Dispatcher& dispatcher, const Method& method, const Status& admitted) {
  const auto serve = [&dispatcher, &method, admitted](grpc::ServerContext& context,
                                                      wire::RawServerStream& stream) {
    ServerCall call(context, stream);
    const SteadyClock::time_point start = SteadyClock::now();
    const Status status = dispatcher.Dispatch(method, admitted, call);
    const auto microseconds = (SteadyClock::now() - start) / std::chrono::microseconds(1);
    context.AddTrailingMetadata(wire::kServerTimeKey, std::to_string(microseconds));
    return grpc::Status(static_cast<grpc::StatusCode>(status.code()),
                        std::string(MessageOf(status)));
  };
  service_.Add(wire::MethodPath(*method.request), serve);
}

void Endpoint::Take(const Accepted& connection) {
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters = {
      .listener_fd = connection.listener, .fd = connection.socket};
  connections_->HandleNewConnection(&parameters);
}

void Endpoint::SetReady(bool ready) {
  server_->GetHealthCheckService()->SetServingStatus(std::string(wire::kServiceName), ready);
}

void Endpoint::Drain(std::chrono::system_clock::time_point deadline) {
  server_->GetHealthCheckService()->Shutdown();
  server_->Shutdown(deadline);
}

}  // namespace tensorkeep::server
