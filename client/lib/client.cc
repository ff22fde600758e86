#include "client/lib/client.h"

#include <algorithm>
#include <set>

#include "client/lib/rpc/connection.h"
#include "client/lib/save/chunks.h"
#include "client/lib/save/estimate.h"
#include "client/lib/save/origin.h"
#include "client/lib/save/request.h"
#include "client/lib/save/reuse.h"
#include "client/lib/step_ranges.h"
#include "core/base/hash.h"
#include "core/base/secret.h"
#include "core/manifest/check.h"
#include "core/manifest/name.h"
#include "core/wire/features.h"

namespace tensorkeep {
namespace {

// The server checks names too. Checking here gives an answer without a server, and keeps text that
// is not UTF-8, which protobuf cannot carry, off the wire.
Status CheckName(const std::string& name) { return ParseName(name).status(); }

Status CheckUtf8(const std::string& text) {
  return IsUtf8(text) ? OkStatus() : Invalid("{} is not UTF-8", Quoted(text));
}

}  // namespace

SaveResult SaveResult::Of(const v1::CommitResponse& response, uint64_t sent_bytes) {
  SaveResult result = {response.checkpoint(), sent_bytes, response.removed(),
                       response.superseded_count(), response.former_latest_id()};
  if (response.has_overruling_policy()) result.overruling_policy = response.overruling_policy();
  return result;
}

Client::Client(ClientOptions options) : Client(std::move(options), nullptr) {}

Client::Client(ClientOptions options, std::unique_ptr<Transport> transport)
    : connection_(std::make_shared<Connection>(std::move(options), std::move(transport))) {}

Client Client::Until(std::stop_token stop) const {
  Client copy = *this;
  copy.stop_ = std::move(stop);
  return copy;
}

StatusOr<v1::EstimateResponse> Client::Estimate(const std::string& name,
                                                const v1::Manifest& manifest,
                                                const SaveOptions& options) const {
  if (!name.empty()) TK_RETURN_IF_ERROR(CheckName(name));
  return EstimateSave(*connection_, name, manifest, nullptr, options);
}

StatusOr<v1::EstimateResponse> Client::Estimate(const std::string& name, const Source& source,
                                                const SaveOptions& options) const {
  if (!name.empty()) TK_RETURN_IF_ERROR(CheckName(name));
  return EstimateSave(*connection_, name, source.manifest(), &source, options);
}

StatusOr<SaveResult> Client::Save(const std::string& name, const Source& source,
                                  const SaveOptions& options) const {
  TK_ASSIGN_OR_RETURN(Upload upload, options.resume ? Resume(name, source, options)
                                                    : Begin(name, source.manifest(), options));
  TK_ASSIGN_OR_RETURN(const uint64_t sent_bytes, upload.Write(source, std::nullopt, options));
  TK_ASSIGN_OR_RETURN(const v1::CommitResponse response,
                      upload.CommitAndReport(options.control.stop));
  return SaveResult::Of(response, sent_bytes);
}

StatusOr<SaveResult> Client::Copy(const Checkpoint& from, const std::string& name,
                                  SaveOptions options) const {
  const v1::CheckpointInfo& info = from.info();
  TK_ASSIGN_OR_RETURN(const Name source, ParseName(info.name()));
  TK_ASSIGN_OR_RETURN(const Name target, ParseName(name));
  TK_ASSIGN_OR_RETURN(const bool has_history,
                      Until(options.control.stop).Supports(kHistoryFeature));
  for (const v1::Metric& metric : info.metrics())
    options.metrics.emplace(metric.name(), metric.value());
  for (const v1::Origin::Note& note : info.origin().notes()) {
    if (has_history) options.notes.emplace(note.name(), note.value());
  }
  options.world_size = info.origin().world_size();
  options.parent = info.name();
  options.parent_id = info.id();
  options.first_step = source.step;

  const bool as_it_is = options.reuse && options.base.empty() && !options.compress &&
                        !options.delta && options.store_as.empty();
  // Looking up the source by its id shows whether it is on this server.
  const std::string original = NameById(info.name(), info.id());
  const bool shares = as_it_is && !from.is_part_ && source.project == target.project &&
                      Until(options.control.stop).List(original).ok();
  if (shares) options.base = original;

  TK_ASSIGN_OR_RETURN(Upload upload, Begin(name, from.manifest(), options));
  TK_ASSIGN_OR_RETURN(const uint64_t sent_bytes, upload.Send(from, std::nullopt, options, shares));
  TK_ASSIGN_OR_RETURN(const v1::CommitResponse response,
                      upload.CommitAndReport(options.control.stop));
  return SaveResult::Of(response, sent_bytes);
}

StatusOr<Upload> Client::Begin(const std::string& name, const v1::Manifest& manifest,
                               const SaveOptions& options) const {
  TK_ASSIGN_OR_RETURN(const auto begun, CallBegin(name, manifest, options, /*resume=*/false));
  return Upload(connection_, begun.upload_id(), begun.lease_seconds());
}

StatusOr<Upload> Client::Resume(const std::string& name, const Source& source,
                                const SaveOptions& options) const {
  TK_ASSIGN_OR_RETURN(const auto begun,
                      CallBegin(name, source.manifest(), options, /*resume=*/true));
  Upload upload(connection_, begun.upload_id(), begun.lease_seconds());
  for (const v1::BeginResponse::Stored& stored : begun.stored()) {
    TK_ASSIGN_OR_RETURN(const Hash own, ChecksumOf(stored.segment(), source, options.control.stop));
    if (own == Hash::Decode(stored.checksum())) continue;
    TK_RETURN_IF_ERROR(upload.Abort(options.control.stop));
    return Begin(name, source.manifest(), options);
  }
  return upload;
}

StatusOr<v1::BeginResponse> Client::CallBegin(const std::string& name, const v1::Manifest& manifest,
                                              const SaveOptions& options, bool resume) const {
  TK_RETURN_IF_ERROR(CheckName(name));
  TK_ASSIGN_OR_RETURN(const v1::Manifest to_save, ManifestToSave(manifest, options));
  v1::BeginRequest first;
  first.set_name(name);
  first.set_key(RandomHash().Hex());
  first.set_overwrite(options.overwrite);
  first.set_abort_older(options.abort_older);
  first.set_compression(CompressionOf(options));
  TK_ASSIGN_OR_RETURN(const v1::Deltas deltas, DeltasOf(options));
  first.set_deltas(deltas);
  if (deltas == v1::DELTAS_ON)
    TK_RETURN_IF_ERROR(Until(options.control.stop).Require(kDeltasFeature, "store deltas"));
  if (deltas != v1::DELTAS_OFF && !options.base.empty()) {
    TK_ASSIGN_OR_RETURN(*first.mutable_base_id(), IdOfBase(*connection_, options));
  }
  first.set_omit_plan(true);
  first.set_resume(resume);
  if (!options.notes.empty())
    TK_RETURN_IF_ERROR(Until(options.control.stop).Require(kHistoryFeature, "keep notes"));
  TK_ASSIGN_OR_RETURN(*first.mutable_origin(), OriginOfSave(to_save, options));
  if (!options.shards_from.empty()) {
    TK_ASSIGN_OR_RETURN(const bool can, Until(options.control.stop).Supports(kShardsFromFeature));
    if (!can) return NotFound("this server cannot take shards from another checkpoint");
    first.set_shards_from(options.shards_from);
  }
  if (options.first_step) first.set_first_step(*options.first_step);
  if (options.job) *first.mutable_job() = *options.job;
  for (const auto& [metric_name, value] : options.metrics) {
    TK_RETURN_IF_ERROR(CheckUtf8(metric_name));
    v1::Metric& metric = *first.add_metrics();
    metric.set_name(metric_name);
    metric.set_value(value);
  }

  v1::BeginResponse response;
  TK_RETURN_IF_ERROR(
      connection_->Call(*v1::BeginRequest::descriptor(), {.stop = options.control.stop},
                        [&](wire::Stream& stream) -> Status {
                          TK_RETURN_IF_ERROR(SendWithManifest(stream, first, to_save));
                          return Connection::ReceiveMerged(stream, response);
                        }));
  return response;
}

Upload Client::Join(std::string upload_id) const {
  return {connection_, std::move(upload_id), std::nullopt};
}

StatusOr<std::unique_ptr<Checkpoint>> Client::Open(const std::string& name,
                                                   const std::stop_token& stop) const {
  v1::OpenRequest request;
  request.set_name(name);
  return CallOpen(std::move(request), stop);
}

StatusOr<std::unique_ptr<Checkpoint>> Client::OpenPart(const std::string& name,
                                                       const RankOfJob& rank,
                                                       const std::stop_token& stop) const {
  v1::OpenRequest request;
  request.set_name(name);
  request.mutable_part_for()->set_rank(rank.rank);
  request.mutable_part_for()->set_world_size(rank.world_size);
  request.set_without_lease(!rank.holds_lease);
  return CallOpen(std::move(request), stop);
}

StatusOr<std::unique_ptr<Checkpoint>> Client::CallOpen(v1::OpenRequest request,
                                                       const std::stop_token& stop) const {
  TK_RETURN_IF_ERROR(CheckName(request.name()));
  request.set_key(RandomHash().Hex());
  TK_ASSIGN_OR_RETURN(v1::OpenResponse opened, connection_->Ask<v1::OpenResponse>(request, stop));
  // Check the manifest, because a pull writes to its paths and it may come from a newer server.
  TK_RETURN_IF_ERROR(Annotate(CheckManifest(opened.manifest()),
                              "this client cannot read " + opened.checkpoint().name()));
  if (!opened.blob_indexes().empty() &&
      opened.blob_indexes_size() != opened.manifest().blobs_size())
    return Error(StatusCode::kInternal, "the server did not number the blobs that it sent");
  return std::unique_ptr<Checkpoint>(
      new Checkpoint(connection_, std::move(opened), request.has_part_for(), stop));
}

StatusOr<Verification> Client::Verify(const v1::CheckpointInfo& checkpoint,
                                      const Control& control) const {
  v1::VerifyRequest request;
  request.set_checkpoint_id(checkpoint.id());
  uint64_t reported = 0;
  TK_ASSIGN_OR_RETURN(const auto parts,
                      connection_->AskEach<v1::VerifyResponse>(
                          request, control.stop, [&](const v1::VerifyResponse& part) {
                            if (!control.on_progress || part.checked_bytes() <= reported) return;
                            reported = part.checked_bytes();
                            control.on_progress({reported, part.total_bytes()});
                          }));

  Verification verification;
  std::set<std::string> blobs;
  for (const v1::VerifyResponse& part : parts) {
    if (!part.damage().empty()) verification.problems.push_back(part.damage());
    blobs.insert(part.damaged_blobs().begin(), part.damaged_blobs().end());
    verification.damaged_objects.insert(part.damaged_objects().begin(),
                                        part.damaged_objects().end());
  }
  verification.damaged_blobs.assign(blobs.begin(), blobs.end());
  return verification;
}

StatusOr<std::vector<v1::BlobStats>> Client::FindNonFinite(
    const v1::CheckpointInfo& checkpoint) const {
  v1::InspectRequest request;
  request.set_checkpoint_id(checkpoint.id());
  request.set_non_finite_only(true);
  TK_ASSIGN_OR_RETURN(const auto response, connection_->Ask<v1::InspectResponse>(request, stop_));
  return std::vector(response.blobs().begin(), response.blobs().end());
}

Status Client::Backup(const std::function<std::vector<std::string>()>& have,
                      const std::function<Status(const v1::BackupResponse&)>& take) const {
  constexpr int kPathsPerMessage = 2048;
  // Make a short call first. Once the server has answered, `retry_for` applies to the backup, and
  // not the shorter `connect_for`.
  TK_RETURN_IF_ERROR(Supports(kHistoryFeature).status());
  // A second one measures the link, whose delay decides the backup's window.
  TK_RETURN_IF_ERROR(connection_->StreamCount(stop_).status());
  std::set<std::string> begun;
  const auto call = [&](wire::Stream& stream) -> Status {
    v1::BackupRequest request;
    for (const std::string& path : have()) {
      request.add_have(path);
      if (request.have_size() == kPathsPerMessage)
        TK_RETURN_IF_ERROR(stream.Send(std::exchange(request, {})));
    }
    TK_RETURN_IF_ERROR(stream.Send(request));
    for (v1::BackupResponse part;;) {
      TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(part));
      if (!received) return OkStatus();
      if (!part.data().empty() && HashOf(AsBytes(part.data())) != Hash::Decode(part.checksum()))
        return Damaged("data from the server does not match its checksum; it changed on the way");
      if (!part.path().empty()) begun.insert(part.path());
      TK_RETURN_IF_ERROR(take(part));
    }
  };
  return connection_->Call(*v1::BackupRequest::descriptor(),
                           {.bulk = true, .stop = stop_, .progress = [&] { return begun.size(); }},
                           call);
}

Status Client::Repair(const std::string& object, uint64_t size,
                      const std::function<Status(uint64_t offset, MutableBytes)>& read) const {
  const auto call = [&](wire::Stream& stream) -> Status {
    v1::RepairRequest request;
    request.set_object(object);
    uint64_t sent = 0;
    do {
      request.mutable_data()->resize(std::min(kMiB, size - sent));
      TK_RETURN_IF_ERROR(read(sent, AsMutableBytes(*request.mutable_data())));
      TK_RETURN_IF_ERROR(stream.Send(request));
      sent += request.data().size();
    } while (sent < size);
    return OkStatus();
  };
  return connection_->Call(*v1::RepairRequest::descriptor(), {.bulk = true, .stop = stop_}, call);
}

StatusOr<std::vector<v1::CheckpointInfo>> Client::List(const std::string& prefix) const {
  TK_RETURN_IF_ERROR(CheckUtf8(prefix));
  v1::ListRequest request;
  request.set_prefix(prefix);
  TK_ASSIGN_OR_RETURN(const auto response, connection_->Ask<v1::ListResponse>(request, stop_));
  return std::vector(response.checkpoints().begin(), response.checkpoints().end());
}

StatusOr<bool> Client::Supports(std::string_view feature) const {
  const auto info = connection_->Ask<v1::GetServerInfoResponse>(v1::GetServerInfoRequest(), stop_);
  if (absl::IsUnimplemented(info.status())) return false;
  TK_RETURN_IF_ERROR(info.status());
  return std::ranges::count(info->features(), feature) > 0;
}

Status Client::Require(std::string_view feature, std::string_view to) const {
  TK_ASSIGN_OR_RETURN(const bool supported, Supports(feature));
  if (supported) return OkStatus();
  return Error(StatusCode::kFailedPrecondition, "the server is too old to {}; upgrade it", to);
}

Status Client::CheckNoOutage() const { return connection_->CheckNoOutage(); }

StatusOr<std::unique_ptr<Watcher>> Client::Watch(const std::string& run,
                                                 const WatchOptions& options) const {
  TK_RETURN_IF_ERROR(ParseRunName(run).status());
  TK_RETURN_IF_ERROR(CheckUtf8(options.after));
  TK_RETURN_IF_ERROR(Require(kWatchFeature, "let a run be watched"));
  std::unique_ptr<Watcher> watcher(new Watcher(connection_, run, options));
  TK_RETURN_IF_ERROR(watcher->Poll(stop_));
  return watcher;
}

StatusOr<std::vector<v1::MetricPoint>> Client::ListMetrics(const std::string& run) const {
  TK_RETURN_IF_ERROR(ParseRunName(run).status());
  TK_RETURN_IF_ERROR(Require(kWatchFeature, "list a run's metrics"));
  v1::ListMetricsRequest request;
  request.set_name(run);
  TK_ASSIGN_OR_RETURN(const auto response,
                      connection_->Ask<v1::ListMetricsResponse>(request, stop_));
  return std::vector(response.points().begin(), response.points().end());
}

StatusOr<std::vector<v1::CheckpointInfo>> Client::ListDeleted(const std::string& prefix) const {
  TK_RETURN_IF_ERROR(CheckUtf8(prefix));
  TK_RETURN_IF_ERROR(Require(kHistoryFeature, "keep a trash"));
  v1::ListRequest request;
  request.set_prefix(prefix);
  request.set_deleted(true);
  TK_ASSIGN_OR_RETURN(const auto response, connection_->Ask<v1::ListResponse>(request, stop_));
  return std::vector(response.checkpoints().begin(), response.checkpoints().end());
}

StatusOr<v1::DeleteResponse> Client::Delete(const std::string& name) const {
  v1::DeleteRequest request;
  request.set_name(name);
  return Delete(request);
}

StatusOr<v1::DeleteResponse> Client::Delete(v1::DeleteRequest request) const {
  if (!request.rotation()) {
    TK_ASSIGN_OR_RETURN(const auto steps,
                        StepsNamedBy(*this, request.name(), request.only_deleted()));
    if (steps) {
      request.mutable_name()->resize(request.name().find('@'));
      request.mutable_steps()->set_first(steps->first);
      request.mutable_steps()->set_last(steps->last);
    }
  }
  TK_RETURN_IF_ERROR(CheckName(request.name()));
  if (request.has_steps())
    TK_RETURN_IF_ERROR(Require(kStepRangesFeature, "delete a range of steps"));
  if (request.only_deleted()) TK_RETURN_IF_ERROR(Require(kHistoryFeature, "keep a trash"));
  if (request.key().empty()) request.set_key(RandomHash().Hex());
  return connection_->Ask<v1::DeleteResponse>(request, stop_);
}

StatusOr<v1::UndeleteResponse> Client::Undelete(const std::string& name) const {
  v1::UndeleteRequest request;
  request.set_name(name);
  return Undelete(request);
}

StatusOr<v1::UndeleteResponse> Client::Undelete(v1::UndeleteRequest request) const {
  TK_ASSIGN_OR_RETURN(const auto steps, StepsNamedBy(*this, request.name(), /*in_trash=*/true));
  if (steps) return UndeleteSteps(*this, request, *steps);
  TK_RETURN_IF_ERROR(CheckName(request.name()));
  TK_RETURN_IF_ERROR(Require(kHistoryFeature, "keep a trash"));
  if (request.key().empty()) request.set_key(RandomHash().Hex());
  return connection_->Ask<v1::UndeleteResponse>(request, stop_);
}

StatusOr<v1::GetResumePointResponse> Client::GetResumePoint(const std::string& name) const {
  TK_RETURN_IF_ERROR(CheckName(name));
  v1::GetResumePointRequest request;
  request.set_name(name);
  return connection_->Ask<v1::GetResumePointResponse>(request, stop_);
}

StatusOr<v1::LabelResponse> Client::Label(const v1::LabelRequest& request) const {
  TK_RETURN_IF_ERROR(CheckName(request.name()));
  for (const v1::Metric& metric : request.metrics()) TK_RETURN_IF_ERROR(CheckUtf8(metric.name()));
  return connection_->Ask<v1::LabelResponse>(request, stop_);
}

StatusOr<v1::RollbackResponse> Client::Rollback(const std::string& name,
                                                const std::string& job_id) const {
  TK_RETURN_IF_ERROR(CheckName(name));
  v1::RollbackRequest request;
  request.set_name(name);
  *request.mutable_origin() = LocalOrigin();
  request.set_job_id(Printable(job_id));
  request.set_key(RandomHash().Hex());
  return connection_->Ask<v1::RollbackResponse>(request, stop_);
}

StatusOr<v1::RetainResponse> Client::Retain(v1::RetainRequest request) const {
  TK_RETURN_IF_ERROR(CheckUtf8(request.scope()));
  if (request.key().empty()) request.set_key(RandomHash().Hex());
  return connection_->Ask<v1::RetainResponse>(request, stop_);
}

StatusOr<v1::ConfigureProjectResponse> Client::ConfigureProject(
    const v1::ConfigureProjectRequest& request) const {
  TK_RETURN_IF_ERROR(CheckProject(request.project()));
  return connection_->Ask<v1::ConfigureProjectResponse>(request, stop_);
}

StatusOr<v1::GetUsageResponse> Client::GetUsage(const std::string& project) const {
  TK_RETURN_IF_ERROR(CheckUtf8(project));
  v1::GetUsageRequest request;
  request.set_project(project);
  return connection_->Ask<v1::GetUsageResponse>(request, stop_);
}

StatusOr<std::vector<v1::ListUploadsResponse>> Client::ListUploads(
    const std::string& project) const {
  TK_RETURN_IF_ERROR(CheckUtf8(project));
  v1::ListUploadsRequest request;
  request.set_project(project);
  return connection_->AskEach<v1::ListUploadsResponse>(request, stop_);
}

StatusOr<NewToken> Client::CreateToken(const std::string& label,
                                       const std::vector<v1::Grant>& grants) const {
  TK_RETURN_IF_ERROR(CheckUtf8(label));
  for (const v1::Grant& grant : grants) TK_RETURN_IF_ERROR(CheckUtf8(grant.project()));
  const std::string secret = NewSecret();
  v1::CreateTokenRequest request;
  request.set_label(label);
  request.mutable_grants()->Add(grants.begin(), grants.end());
  request.set_secret_sha256(HashOfSecret(secret));
  TK_ASSIGN_OR_RETURN(const auto response,
                      connection_->Ask<v1::CreateTokenResponse>(request, stop_));
  return NewToken{response.token(), secret};
}

StatusOr<std::vector<v1::TokenInfo>> Client::ListTokens() const {
  TK_ASSIGN_OR_RETURN(const auto responses,
                      connection_->AskEach<v1::ListTokensResponse>(v1::ListTokensRequest(), stop_));
  std::vector<v1::TokenInfo> tokens;
  tokens.reserve(responses.size());
  for (const v1::ListTokensResponse& response : responses) tokens.push_back(response.token());
  return tokens;
}

StatusOr<v1::RevokeTokenResponse> Client::RevokeToken(const std::string& id) const {
  v1::RevokeTokenRequest request;
  request.set_id(Printable(id));
  return connection_->Ask<v1::RevokeTokenResponse>(request, stop_);
}

}  // namespace tensorkeep
