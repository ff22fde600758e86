#include "tests/faults/harness/node.h"

#include <algorithm>
#include <deque>

#include <spdlog/spdlog.h>

#include "client/lib/rpc/transport.h"
#include "core/wire/framing.h"
#include "server/access/caller.h"
#include "server/checkpoints/offline/catch_up.h"
#include "server/rpc/methods.h"

namespace tensorkeep {
namespace {

using Messages = std::deque<std::string>;

class QueueStream final : public wire::Stream {
 public:
  QueueStream(Messages& in, Messages& out, std::function<void()> before_receiving)
      : in_(in), out_(out), before_receiving_(std::move(before_receiving)) {}

  Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override {
    std::string& bytes = out_.emplace_back(message.SerializeAsString());
    if (payload == nullptr) return OkStatus();
    bytes += wire::DataFieldPrefix(payload->size());
    for (const Bytes piece : payload->pieces) bytes += AsText(piece);
    return OkStatus();
  }

  StatusOr<bool> Receive(google::protobuf::Message& message, wire::Payload* payload) override {
    before_receiving_();
    if (in_.empty()) return false;
    const auto bytes = std::make_shared<std::string>(std::move(in_.front()));
    in_.pop_front();
    if (payload == nullptr) return message.ParseFromString(*bytes);
    TK_ASSIGN_OR_RETURN(wire::SplitMessage split, wire::SplitDataField({{AsBytes(*bytes)}}));
    *payload = {std::move(split.data), bytes};
    return message.ParseFromString(split.other_fields);
  }

 private:
  Messages& in_;
  Messages& out_;
  const std::function<void()> before_receiving_;
};

// Runs the handler once the client has sent all.
class DirectTransport final : public Transport {
 public:
  DirectTransport(server::Store& own, std::vector<server::Store*> stores) {
    stores.push_back(&own);
    for (server::Store* store : stores)
      servers_.push_back(server::CheckpointMethods(*store, cache_));
  }

  Status Call(const google::protobuf::Descriptor& request, const CallOptions& /*options*/,
              absl::FunctionRef<Status(wire::Stream&)> body) override {
    const auto& methods =
        servers_[calls_.fetch_add(1, std::memory_order_relaxed) % servers_.size()];
    Messages requests;
    Messages responses;
    std::optional<Status> served;
    const auto serve = [&] {
      QueueStream server_end(requests, responses, [] {});
      if (!served)
        served = std::ranges::find(methods, &request, &server::Method::request)
                     ->run(server_end, server::Caller::Administrator("the test"));
    };
    QueueStream client_end(responses, requests, serve);
    Status own = body(client_end);
    if (own.ok()) serve();
    return served.value_or(OkStatus()).ok() ? own : *served;
  }

 private:
  server::AccessCache cache_;
  std::vector<std::vector<server::Method>> servers_;
  std::atomic<size_t> calls_ = 0;
};

}  // namespace

Node::Node(server::Storage opened, const server::Settings& settings,
           std::vector<server::Store*> peers)
    : storage(std::move(opened)),
      store(*storage.catalog, *storage.objects, *storage.journal, settings),
      client({.parallelism = 1,
              .connect_for = {},
              .retry_for = {},
              .transport = TransportChoice::kGrpc},
             std::make_unique<DirectTransport>(store, std::move(peers))) {}

StatusOr<std::unique_ptr<Node>> Node::Start(Os& os, const Path& path,
                                            const server::Settings& settings) {
  spdlog::set_level(spdlog::level::off);
  TK_ASSIGN_OR_RETURN(server::Storage storage, server::Storage::Open(os, {path}));
  auto node = std::make_unique<Node>(std::move(storage), settings);
  TK_RETURN_IF_ERROR(server::StartUp(node->store).status());
  return node;
}

}  // namespace tensorkeep
