#include "server/rpc/handlers.h"

#include <unordered_set>

#include <spdlog/spdlog.h>

#include "core/base/limits.h"
#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/manifest/splitting.h"
#include "core/os/host.h"
#include "core/wire/features.h"
#include "server/access/tokens.h"
#include "server/checkpoints/integrity/backup.h"
#include "server/checkpoints/integrity/repair.h"
#include "server/checkpoints/load/read.h"
#include "server/checkpoints/save/begin.h"
#include "server/checkpoints/save/commit.h"
#include "server/checkpoints/save/estimate.h"
#include "server/checkpoints/save/write.h"
#include "server/checkpoints/save/write_shared.h"
#include "server/rpc/log.h"

namespace tensorkeep::server {
namespace {

// Leaves the whole manifest in `first`. Stops at the end of the stream, or after the message that
// `is_last` accepts, which is left in `last`.
template <typename Request, typename IsLast>
Status ReceiveManifest(wire::Stream& stream, Request& first, Request& last, IsLast is_last) {
  ManifestJoiner joiner;
  last = first;
  while (true) {
    TK_RETURN_IF_ERROR(joiner.Add(last.manifest()));
    if (is_last(last)) break;
    last.Clear();
    TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(last));
    if (!received) break;
  }
  *first.mutable_manifest() = joiner.Take();
  return OkStatus();
}

StatusOr<v1::CommitResponse> CommitAndLog(Store& store, const v1::CommitRequest& request) {
  TK_ASSIGN_OR_RETURN(v1::CommitResponse response, Commit(store, request));
  const v1::CheckpointInfo& info = response.checkpoint();
  spdlog::info("committed {}: {}, stored in {}", info.name(), FormatSize(info.logical_bytes()),
               FormatSize(info.stored_bytes()));
  return response;
}

v1::GetServerInfoResponse ServerInfoFor(Store& store, const Caller& caller) {
  v1::GetServerInfoResponse response;
  response.set_version(TENSORKEEP_VERSION);
  for (const std::string_view feature : {kDeltasFeature, kHistoryFeature, kShardsFromFeature,
                                         kSharedWritesFeature, kStepRangesFeature, kWatchFeature})
    response.add_features(std::string(feature));
  if (store.objects().SharedFolder()) response.add_features(std::string(kLocalReadsFeature));
  if (caller.has_token) response.add_features(std::string(kTokensFeature));
  response.set_host(LocalHostId());
  return response;
}

std::string DescribeToken(const v1::TokenInfo& token) {
  std::string text = fmt::format("token {} ({}) with", token.id(), Quoted(token.label()));
  for (const v1::Grant& grant : token.grants())
    text += fmt::format(" {}={}", grant.project(), v1::Right_Name(grant.right()));
  return text;
}

}  // namespace

Handler<v1::GetServerInfoRequest, v1::GetServerInfoResponse> HandleGetServerInfo() {
  return {[](const CallContext& call) -> Status {
    TK_RETURN_IF_ERROR(ReceiveFirst<v1::GetServerInfoRequest>(call.stream).status());
    return call.stream.Send(ServerInfoFor(call.store, call.caller));
  }};
}

Handler<v1::EstimateRequest, v1::EstimateResponse> HandleEstimate() {
  return {[](const CallContext& call) -> Status {
    TK_ASSIGN_OR_RETURN(auto first, ReceiveFirst<v1::EstimateRequest>(call.stream));
    v1::EstimateRequest next;
    TK_RETURN_IF_ERROR(
        ReceiveManifest(call.stream, first, next, [](const v1::EstimateRequest& message) {
          return !message.samples().empty() || !message.reuse().empty() ||
                 !message.chunk_samples().empty();
        }));
    TK_ASSIGN_OR_RETURN(Estimator estimator, Estimator::Create(call.store, std::move(first)));
    while (true) {
      TK_RETURN_IF_ERROR(estimator.Refine(next));
      TK_ASSIGN_OR_RETURN(const bool received, call.stream.Receive(next));
      if (!received) return estimator.Answer(ReplyOn(call.stream));
      if (next.has_manifest()) return Invalid("a part of the manifest follows samples or claims");
    }
  }};
}

Handler<v1::BeginRequest, v1::BeginResponse> HandleBegin() {
  return {[](const CallContext& call) -> Status {
    TK_ASSIGN_OR_RETURN(auto first, ReceiveFirst<v1::BeginRequest>(call.stream));
    v1::BeginRequest next;
    TK_RETURN_IF_ERROR(
        ReceiveManifest(call.stream, first, next, [](const v1::BeginRequest&) { return false; }));
    return Begin(call.store, std::move(first), ReplyOn(call.stream));
  }};
}

Handler<v1::WriteRequest, v1::WriteResponse> HandleWrite() {
  return {[](const CallContext& call) -> Status {
    TK_RETURN_IF_ERROR(Write(call.store, call.stream));
    return call.stream.Send(v1::WriteResponse());
  }};
}

Handler<v1::WriteSharedRequest, v1::WriteSharedResponse> HandleWriteShared() {
  return {[](const CallContext& call) { return WriteShared(call.store, call.stream); }};
}

Handler<v1::CommitRequest, v1::CommitResponse> HandleCommit() { return Handle(CommitAndLog); }

Handler<v1::ReadRequest, v1::ReadResponse> HandleRead() {
  return {[](const CallContext& call) -> Status {
    TK_ASSIGN_OR_RETURN(const auto request, ReceiveFirst<v1::ReadRequest>(call.stream));
    return Read(call.store, request, call.stream);
  }};
}

Handler<v1::BackupRequest, v1::BackupResponse> HandleBackup() {
  return {[](const CallContext& call) -> Status {
    std::unordered_set<std::string> have;
    uint64_t bytes = 0;
    for (v1::BackupRequest request;; have.insert(request.have().begin(), request.have().end())) {
      TK_ASSIGN_OR_RETURN(const bool received, call.stream.Receive(request));
      if (!received) return Backup(call.store, have, ReplyOn(call.stream));
      bytes += request.ByteSizeLong();
      if (bytes > kMaxManifestBytes) return Invalid("the list of files exceeds the limit of 1 GiB");
    }
  }};
}

Handler<v1::RepairRequest, v1::RepairResponse> HandleRepair() {
  return {[](const CallContext& call) -> Status {
    TK_RETURN_IF_ERROR(Repair(call.store, call.stream));
    return call.stream.Send(v1::RepairResponse());
  }};
}

Handler<v1::CreateTokenRequest, v1::CreateTokenResponse> HandleCreateToken() {
  return {[](const CallContext& call) -> Status {
    TK_ASSIGN_OR_RETURN(const auto request, ReceiveFirst<v1::CreateTokenRequest>(call.stream));
    TK_ASSIGN_OR_RETURN(const auto response, CreateToken(call.store, call.caller, request));
    LogAudit("created " + DescribeToken(response.token()));
    return call.stream.Send(response);
  }};
}

Handler<v1::ListTokensRequest, v1::ListTokensResponse> HandleListTokens() {
  return {[](const CallContext& call) -> Status {
    TK_RETURN_IF_ERROR(ReceiveFirst<v1::ListTokensRequest>(call.stream).status());
    return ListTokens(call.store, call.caller, ReplyOn(call.stream));
  }};
}

Handler<v1::RevokeTokenRequest, v1::RevokeTokenResponse> HandleRevokeToken() {
  return {[](const CallContext& call) -> Status {
    TK_ASSIGN_OR_RETURN(const auto request, ReceiveFirst<v1::RevokeTokenRequest>(call.stream));
    TK_ASSIGN_OR_RETURN(const auto response,
                        RevokeToken(call.store, call.cache, call.caller, request));
    LogAudit("revoked " + DescribeToken(response.token()));
    return call.stream.Send(response);
  }};
}

}  // namespace tensorkeep::server
