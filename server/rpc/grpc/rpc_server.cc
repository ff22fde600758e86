#include "server/rpc/grpc/rpc_server.h"

#include <future>

#include "core/base/quantity.h"
#include "server/rpc/dispatcher.h"
#include "server/rpc/grpc/acceptor.h"
#include "server/rpc/grpc/endpoint.h"

namespace tensorkeep::server {
namespace {

class GrpcServer final : public RpcServer {
 public:
  GrpcServer(RpcOptions options, std::vector<Method> methods, RpcHooks hooks)
      : options_(std::move(options)), dispatcher_(options_, std::move(methods), std::move(hooks)) {}

  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;

  ~GrpcServer() override {
    acceptor_.reset();
    const auto deadline = std::chrono::system_clock::now() + options_.drain;
    std::vector<std::future<void>> draining;
    for (Endpoint* endpoint : {usual_.get(), brief_.get(), refusing_.get()}) {
      if (endpoint != nullptr)
        draining.push_back(std::async(std::launch::async, &Endpoint::Drain, endpoint, deadline));
    }
  }

  Status Listen() {
    // When file descriptors are scarce, connections get this short age limit, so that idle ones do
    // not keep new clients waiting.
    constexpr std::chrono::seconds kBriefly{1};
    TK_ASSIGN_OR_RETURN(usual_,
                        Endpoint::Start(dispatcher_, {options_.tls, options_.connection_age}));
    TK_ASSIGN_OR_RETURN(brief_, Endpoint::Start(dispatcher_, {options_.tls, kBriefly}));
    if (options_.own_user_only) {
      TK_ASSIGN_OR_RETURN(refusing_,
                          Endpoint::Start(dispatcher_, {options_.tls, kBriefly, NotOwnUser()}));
    }
    TK_ASSIGN_OR_RETURN(acceptor_, Acceptor::Listen(options_.listen));
    address_ = fmt::format("{}:{}", options_.listen.substr(0, options_.listen.rfind(':')),
                           acceptor_->port());
    acceptor_->Start(
        [this](const Accepted& connection) { EndpointFor(connection).Take(connection); });
    return OkStatus();
  }

  const std::string& address() const override { return address_; }

  void SetReady(bool ready) override {
    usual_->SetReady(ready);
    brief_->SetReady(ready);
  }

  Status CheckIsAccepting() const override {
    TK_RETURN_IF_ERROR(acceptor_->CheckIsAccepting());
    return options_.tls.in_use() ? options_.tls.Check() : OkStatus();
  }

  void CancelStalledCalls() override { dispatcher_.CancelStalledCalls(); }

 private:
  Endpoint& EndpointFor(const Accepted& connection) const {
    if (refusing_ && !CheckIsOwnUser(connection.client, connection.server).ok()) return *refusing_;
    return connection.is_crowded ? *brief_ : *usual_;
  }

  const RpcOptions options_;
  Dispatcher dispatcher_;
  std::unique_ptr<Endpoint> usual_;
  std::unique_ptr<Endpoint> brief_;
  std::unique_ptr<Endpoint> refusing_;
  std::unique_ptr<Acceptor> acceptor_;
  std::string address_;
};

}  // namespace

StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const RpcOptions& options,
                                                      std::vector<Method> methods, RpcHooks hooks) {
  wire::KeepGrpcRunning();
  auto server = std::make_unique<GrpcServer>(options, std::move(methods), std::move(hooks));
  TK_RETURN_IF_ERROR(server->Listen());
  return std::unique_ptr<RpcServer>(std::move(server));
}

std::optional<std::string> OutdatedGrpcVersion() {
  // This threshold lies between Debian 12's 1.51 and the release that our packages carry.
  constexpr uint64_t kCurrentMinor = 70;
  const std::string version = grpc::Version();
  const std::string minor = version.substr(2, version.rfind('.') - 2);
  const bool is_old = version.starts_with("1.") && ParseUnsigned(minor).value_or(0) < kCurrentMinor;
  return is_old ? std::optional(version) : std::nullopt;
}

}  // namespace tensorkeep::server
