#include "server/rpc/handlers.h"

#include <algorithm>
#include <array>

#include <spdlog/spdlog.h>

#include "core/base/limits.h"
#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/manifest/splitting.h"
#include "core/wire/features.h"
#include "server/access/rights.h"
#include "server/access/tokens.h"
#include "server/checkpoints/integrity/backup.h"
#include "server/checkpoints/integrity/repair.h"
#include "server/checkpoints/integrity/verify.h"
#include "server/checkpoints/load/inspect.h"
#include "server/checkpoints/load/open.h"
#include "server/checkpoints/load/read.h"
#include "server/checkpoints/load/resume_point.h"
#include "server/checkpoints/manage/deletion.h"
#include "server/checkpoints/manage/labels.h"
#include "server/checkpoints/manage/listing.h"
#include "server/checkpoints/manage/retain.h"
#include "server/checkpoints/manage/rollback.h"
#include "server/checkpoints/manage/undeletion.h"
#include "server/checkpoints/manage/usage.h"
#include "server/checkpoints/save/begin.h"
#include "server/checkpoints/save/claims.h"
#include "server/checkpoints/save/commit.h"
#include "server/checkpoints/save/estimate.h"
#include "server/checkpoints/save/uploads.h"
#include "server/checkpoints/save/write.h"
#include "server/rpc/log.h"

namespace tensorkeep::server {
namespace {

template <typename Request>
StatusOr<Request> ReceiveFirst(wire::Stream& stream) {
  Request request;
  TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(request));
  if (!received) return Invalid("the call ended without a request");
  return request;
}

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

auto ReplyOn(wire::Stream& stream) {
  return [&stream](const google::protobuf::Message& response) { return stream.Send(response); };
}

template <typename Request, typename Response>
Handler Bind(Store& store, StatusOr<Response> (*rule)(Store&, const Request&)) {
  return {Request::descriptor(), DataFlow::kNone,
          [&store, rule](wire::Stream& stream, const Caller&) -> Status {
            TK_ASSIGN_OR_RETURN(const Request request, ReceiveFirst<Request>(stream));
            TK_ASSIGN_OR_RETURN(const Response response, rule(store, request));
            return stream.Send(response);
          }};
}

template <typename Request, typename Response>
Handler Bind(Store& store, Status (*rule)(Store&, const Request&, Reply<Response>),
             DataFlow flow = DataFlow::kNone) {
  return {Request::descriptor(), flow,
          [&store, rule](wire::Stream& stream, const Caller&) -> Status {
            TK_ASSIGN_OR_RETURN(const Request request, ReceiveFirst<Request>(stream));
            return rule(store, request, ReplyOn(stream));
          }};
}

Status HandleEstimate(Store& store, wire::Stream& stream) {
  TK_ASSIGN_OR_RETURN(auto first, ReceiveFirst<v1::EstimateRequest>(stream));
  v1::EstimateRequest next;
  TK_RETURN_IF_ERROR(ReceiveManifest(stream, first, next, [](const v1::EstimateRequest& message) {
    return !message.samples().empty() || !message.reuse().empty();
  }));
  TK_ASSIGN_OR_RETURN(Estimator estimator, Estimator::Create(store, std::move(first)));
  while (true) {
    TK_RETURN_IF_ERROR(estimator.Refine(next));
    TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(next));
    if (!received) return estimator.Answer(ReplyOn(stream));
    if (next.has_manifest()) return Invalid("a part of the manifest follows samples or claims");
  }
}

Status HandleBegin(Store& store, wire::Stream& stream) {
  TK_ASSIGN_OR_RETURN(auto first, ReceiveFirst<v1::BeginRequest>(stream));
  v1::BeginRequest next;
  TK_RETURN_IF_ERROR(
      ReceiveManifest(stream, first, next, [](const v1::BeginRequest&) { return false; }));
  return Begin(store, std::move(first), ReplyOn(stream));
}

Status HandleWrite(Store& store, wire::Stream& stream) {
  TK_RETURN_IF_ERROR(Write(store, stream));
  return stream.Send(v1::WriteResponse());
}

Status HandleRepair(Store& store, wire::Stream& stream) {
  TK_RETURN_IF_ERROR(Repair(store, stream));
  return stream.Send(v1::RepairResponse());
}

Status HandleRead(Store& store, wire::Stream& stream) {
  TK_ASSIGN_OR_RETURN(const auto request, ReceiveFirst<v1::ReadRequest>(stream));
  return Read(store, request, stream);
}

Status HandleBackup(Store& store, wire::Stream& stream) {
  std::unordered_set<std::string> have;
  uint64_t bytes = 0;
  for (v1::BackupRequest request;; have.insert(request.have().begin(), request.have().end())) {
    TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(request));
    if (!received) return Backup(store, have, ReplyOn(stream));
    bytes += request.ByteSizeLong();
    if (bytes > kMaxManifestBytes) return Invalid("the list of files exceeds the limit of 1 GiB");
  }
}

StatusOr<v1::CommitResponse> CommitAndLog(Store& store, const v1::CommitRequest& request) {
  TK_ASSIGN_OR_RETURN(v1::CommitResponse response, Commit(store, request));
  const v1::CheckpointInfo& info = response.checkpoint();
  spdlog::info("committed {}: {}, stored in {}", info.name(), FormatSize(info.logical_bytes()),
               FormatSize(info.stored_bytes()));
  return response;
}

StatusOr<v1::GetServerInfoResponse> GetServerInfo(Store& /*store*/,
                                                  const v1::GetServerInfoRequest& /*request*/) {
  v1::GetServerInfoResponse response;
  response.set_version(TENSORKEEP_VERSION);
  response.add_features(std::string(kHistoryFeature));
  return response;
}

std::string DescribeToken(const v1::TokenInfo& token) {
  std::string text = fmt::format("token {} ({}) with", token.id(), Quoted(token.label()));
  for (const v1::Grant& grant : token.grants())
    text += fmt::format(" {}={}", grant.project(), v1::Right_Name(grant.right()));
  return text;
}

template <typename Request, typename Rule>
Handler BindTokenChange(Rule rule, const char* done) {
  return {Request::descriptor(), DataFlow::kNone,
          [rule, done](wire::Stream& stream, const Caller& caller) -> Status {
            TK_ASSIGN_OR_RETURN(const Request request, ReceiveFirst<Request>(stream));
            TK_ASSIGN_OR_RETURN(const auto response, rule(caller, request));
            LogAudit(fmt::format("{} {}", done, DescribeToken(response.token())));
            return stream.Send(response);
          }};
}

Handler BindListTokens(Store& store) {
  return {v1::ListTokensRequest::descriptor(), DataFlow::kNone,
          [&store](wire::Stream& stream, const Caller& caller) -> Status {
            TK_RETURN_IF_ERROR(ReceiveFirst<v1::ListTokensRequest>(stream).status());
            return ListTokens(store, caller, ReplyOn(stream));
          }};
}

// These calls resolve no name, so they need not pay for a look at whether the catalog is current.
bool GoesById(const google::protobuf::Descriptor& request) {
  return std::ranges::count(
             std::array{v1::WriteRequest::descriptor(), v1::ListMissingRequest::descriptor(),
                        v1::ListChunksRequest::descriptor(), v1::CommitRequest::descriptor(),
                        v1::RenewRequest::descriptor(), v1::ReadRequest::descriptor()},
             &request) > 0;
}

template <typename Request>
Handler BindStream(Store& store, Status (*handle)(Store&, wire::Stream&), DataFlow flow) {
  return {Request::descriptor(), flow,
          [&store, handle](wire::Stream& stream, const Caller&) { return handle(store, stream); }};
}

}  // namespace

std::vector<Handler> CheckpointHandlers(Store& store, AccessCache& cache) {
  std::vector<Handler> handlers = {
      BindStream<v1::EstimateRequest>(store, HandleEstimate, DataFlow::kMetadata),
      BindStream<v1::BeginRequest>(store, HandleBegin, DataFlow::kMetadata),
      BindStream<v1::WriteRequest>(store, HandleWrite, DataFlow::kIn),
      BindStream<v1::ReadRequest>(store, HandleRead, DataFlow::kOut),
      BindStream<v1::BackupRequest>(store, HandleBackup, DataFlow::kOut),
      BindStream<v1::RepairRequest>(store, HandleRepair, DataFlow::kIn),
      Bind(store, Verify, DataFlow::kOut),
      Bind(store, ListMissing),
      Bind(store, ListChunks, DataFlow::kMetadata),
      Bind(store, CommitAndLog),
      Bind(store, Abort),
      Bind(store, Renew),
      Bind(store, Open, DataFlow::kMetadata),
      Bind(store, Close),
      Bind(store, Inspect),
      Bind(store, List),
      Bind(store, Delete),
      Bind(store, Undelete),
      Bind(store, GetResumePoint),
      Bind(store, GetServerInfo),
      Bind(store, Label),
      Bind(store, Rollback),
      Bind(store, Retain),
      Bind(store, ConfigureProject),
      Bind(store, GetUsage),
      Bind(store, ListUploads),
      BindTokenChange<v1::CreateTokenRequest>(std::bind_front(CreateToken, std::ref(store)),
                                              "created"),
      BindTokenChange<v1::RevokeTokenRequest>(
          std::bind_front(RevokeToken, std::ref(store), std::ref(cache)), "revoked"),
      BindListTokens(store),
  };
  for (Handler& handler : handlers) {
    const bool goes_by_id = GoesById(*handler.request);
    handler.run = [&store, &cache, goes_by_id, run = std::move(handler.run)](
                      wire::Stream& stream, const Caller& caller) -> Status {
      Journal& journal = store.journal();
      TK_RETURN_IF_ERROR(goes_by_id ? journal.CheckLastStanding() : journal.CheckCurrent());
      Guard guard(store, cache, caller, stream);
      Status status = run(guard, caller);
      // A catalog that has gone back in time does not know the ids of later saves and checkpoints.
      if (goes_by_id && absl::IsNotFound(status)) TK_RETURN_IF_ERROR(journal.CheckCurrent());
      return status;
    };
  }
  return handlers;
}

}  // namespace tensorkeep::server
