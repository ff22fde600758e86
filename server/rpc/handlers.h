// Handlers answer calls. Most are a function of server/checkpoints, which Handle adapts to a
// stream. Those that read several requests, or need more than the store, are declared here.
#pragma once

#include <functional>

#include "core/wire/stream.h"
#include "server/access/caller.h"
#include "server/checkpoints/state/reply.h"
#include "tensorkeep/v1/manage.pb.h"
#include "tensorkeep/v1/read.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// What a handler works with during one call.
struct CallContext {
  Store& store;
  AccessCache& cache;
  const Caller& caller;
  wire::Stream& stream;
};

// The two types are those of the messages that `run` receives and sends.
template <typename Request, typename Response>
struct Handler {
  std::function<Status(const CallContext&)> run;
};

template <typename Request>
StatusOr<Request> ReceiveFirst(wire::Stream& stream) {
  Request request;
  TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(request));
  if (!received) return Invalid("the call ended without a request");
  return request;
}

inline auto ReplyOn(wire::Stream& stream) {
  return [&stream](const google::protobuf::Message& response) { return stream.Send(response); };
}

// Adapts a function that returns one response.
template <typename Request, typename Response>
Handler<Request, Response> Handle(StatusOr<Response> (*answer)(Store&, const Request&)) {
  return {[answer](const CallContext& call) -> Status {
    TK_ASSIGN_OR_RETURN(const Request request, ReceiveFirst<Request>(call.stream));
    TK_ASSIGN_OR_RETURN(const Response response, answer(call.store, request));
    return call.stream.Send(response);
  }};
}

// Adapts a function that streams responses.
template <typename Request, typename Response>
Handler<Request, Response> Handle(Status (*answer)(Store&, const Request&, Reply<Response>)) {
  return {[answer](const CallContext& call) -> Status {
    TK_ASSIGN_OR_RETURN(const Request request, ReceiveFirst<Request>(call.stream));
    return answer(call.store, request, ReplyOn(call.stream));
  }};
}

Handler<v1::GetServerInfoRequest, v1::GetServerInfoResponse> HandleGetServerInfo();
Handler<v1::EstimateRequest, v1::EstimateResponse> HandleEstimate();
Handler<v1::BeginRequest, v1::BeginResponse> HandleBegin();
Handler<v1::WriteRequest, v1::WriteResponse> HandleWrite();
Handler<v1::WriteSharedRequest, v1::WriteSharedResponse> HandleWriteShared();
Handler<v1::CommitRequest, v1::CommitResponse> HandleCommit();
Handler<v1::ReadRequest, v1::ReadResponse> HandleRead();
Handler<v1::BackupRequest, v1::BackupResponse> HandleBackup();
Handler<v1::RepairRequest, v1::RepairResponse> HandleRepair();
Handler<v1::CreateTokenRequest, v1::CreateTokenResponse> HandleCreateToken();
Handler<v1::ListTokensRequest, v1::ListTokensResponse> HandleListTokens();
Handler<v1::RevokeTokenRequest, v1::RevokeTokenResponse> HandleRevokeToken();

}  // namespace tensorkeep::server
