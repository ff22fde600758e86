// On the wire every kind of call is a stream of messages each way. So all are registered as that,
// on raw buffers, through the classes that generated stubs use; core/wire then codes the messages
// without copying their data.
#include "server/rpc/rpc_server.h"

#include <list>
#include <map>
#include <mutex>

#include <absl/cleanup/cleanup.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/rpc_service_method.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/method_handler.h>
#include <spdlog/spdlog.h>

#include "core/config/address.h"
#include "core/limits.h"
#include "core/text.h"
#include "core/wire/byte_buffer.h"
#include "server/rpc/log.h"
#include "server/rpc/server_call.h"
#include "server/rpc/slots.h"

namespace tensorkeep::server {
namespace {

void LogOutcome(std::string_view method, const Status& status) {
  spdlog::level::level_enum level = spdlog::level::info;
  if (status.ok() || absl::IsUnavailable(status) || absl::IsNotFound(status))
    level = spdlog::level::debug;
  if (absl::IsResourceExhausted(status) || absl::IsUnauthenticated(status) ||
      absl::IsPermissionDenied(status))
    level = spdlog::level::warn;
  if (absl::IsInternal(status) || absl::IsDataLoss(status)) level = spdlog::level::err;
  spdlog::log(level, "{}: {}", method, status.ok() ? "ok" : MessageOf(status));
}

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
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(384 * kMiB));
  // With it on, a second server would share the port in silence.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // gRPC inflates a message before it checks the size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);

  const auto keepalive_ms = static_cast<int>(wire::kKeepalive.count());
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, keepalive_ms);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, keepalive_ms);
  // Or the idle connections of a machine that has lost its power would stay for ever.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
}

class GrpcServer final : public RpcServer, private grpc::Service {
 public:
  GrpcServer(RpcOptions options, RpcHooks hooks)
      : options_(std::move(options)), hooks_(std::move(hooks)) {}

  ~GrpcServer() override {
    if (!server_) return;
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown(std::chrono::system_clock::now() + options_.drain);
  }

  void Add(Handler handler) {
    const size_t slots = handler.flow == DataFlow::kNone ? SIZE_MAX : options_.data_slots;
    lanes_.try_emplace(handler.flow, slots, options_.queue_length);
    const std::string& path = paths_.emplace_back(wire::MethodPath(*handler.request));
    const auto serve = [&path, handler = std::move(handler)](
                           GrpcServer* self, grpc::ServerContext* context, RawStream* stream) {
      const RequestScope request;
      context->AddTrailingMetadata(wire::kRequestIdKey, request.id());
      ServerCall call(*context, *stream);
      const Status status = self->Serve(handler, call);
      const FinishedCall finished =
          call.Report(std::string_view(path).substr(path.rfind('/') + 1), status);
      LogOutcome(finished.method, status);
      self->hooks_.on_finished(finished);
      std::string message(MessageOf(status));
      // The client can do nothing about it but tell the operator.
      if (absl::IsInternal(status)) message += fmt::format(" (request {})", request.id());
      return grpc::Status(static_cast<grpc::StatusCode>(status.code()), message);
    };
    AddMethod(new grpc::internal::RpcServiceMethod(
        path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING,
        new grpc::internal::BidiStreamingHandler<GrpcServer, grpc::ByteBuffer, grpc::ByteBuffer>(
            serve, this)));
  }

  Status Listen() {
    TK_RETURN_IF_ERROR(CheckAddress(options_.listen));
    TK_ASSIGN_OR_RETURN(const auto credentials, CredentialsFrom(options_.tls));
    static std::once_flag plugins;
    std::call_once(plugins, [] {
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    });

    grpc::ServerBuilder builder;
    Configure(builder);
    int port = 0;
    builder.AddListeningPort(options_.listen, credentials, &port);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (!server_) {
      return Error(StatusCode::kFailedPrecondition,
                   "cannot listen on {}: the port is in use, perhaps by another server, or the "
                   "address is not this machine's",
                   Printable(options_.listen));
    }
    SetReady(true);
    address_ = fmt::format("{}:{}", options_.listen.substr(0, options_.listen.rfind(':')), port);
    return OkStatus();
  }

  const std::string& address() const override { return address_; }

  void SetReady(bool ready) override {
    server_->GetHealthCheckService()->SetServingStatus(std::string(wire::kServiceName), ready);
  }

  void CancelStalledCalls() override {
    const std::scoped_lock lock(mutex_);
    for (const auto& [flow, lane] : lanes_) {
      const std::chrono::milliseconds limit =
          lane.slots.waiting() > 0 ? std::min(options_.crowded_stall_limit, options_.stall_limit)
                                   : options_.stall_limit;
      for (ServerCall* call : lane.calls) call->CancelIfWaitingSince(SteadyClock::now() - limit);
    }
  }

 private:
  // The calls of one DataFlow.
  struct Lane {
    Lane(size_t count, size_t queue_length) : slots(count, queue_length) {}

    Slots slots;
    std::list<ServerCall*> calls;  // Under `mutex_`.
  };

  Status Serve(const Handler& handler, ServerCall& call) {
    TK_ASSIGN_OR_RETURN(const Caller caller, hooks_.authenticate(call.Header("authorization")));
    Status status = RunInSlot(handler, call, caller);
    call.Audit(caller, status);
    return status;
  }

  Status RunInSlot(const Handler& handler, ServerCall& call, const Caller& caller) {
    Lane& lane = lanes_.at(handler.flow);
    // Long enough for a stalled call to lose its slot.
    if (!lane.slots.Take(2 * options_.crowded_stall_limit)) {
      return Error(StatusCode::kUnavailable, "{}: all {} slots for data are in use; try again",
                   wire::kBusy, options_.data_slots);
    }
    std::unique_lock lock(mutex_);
    const absl::Cleanup leave = [&, registered = lane.calls.insert(lane.calls.end(), &call)] {
      lock.lock();
      lane.calls.erase(registered);
      lane.slots.Return();
    };
    lock.unlock();
    if (handler.flow == DataFlow::kIn) call.TellClientToSend();
    try {
      return handler.run(call, caller);
    } catch (const std::exception& error) {
      // Out of memory or of threads. The other calls may well go on.
      return Error(StatusCode::kInternal, "the server failed: {}", error.what());
    }
  }

  const RpcOptions options_;
  const RpcHooks hooks_;
  std::list<std::string> paths_;  // gRPC keeps pointers into these.
  std::string address_;
  std::mutex mutex_;
  std::map<DataFlow, Lane> lanes_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const RpcOptions& options,
                                                      std::vector<Handler> handlers,
                                                      RpcHooks hooks) {
  wire::KeepGrpcRunning();
  auto server = std::make_unique<GrpcServer>(options, std::move(hooks));
  for (Handler& handler : handlers) server->Add(std::move(handler));
  TK_RETURN_IF_ERROR(server->Listen());
  return std::unique_ptr<RpcServer>(std::move(server));
}

}  // namespace tensorkeep::server
