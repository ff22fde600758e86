// The C++ client. examples/save_and_load.cc shows it at work.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "client/lib/checkpoint.h"
#include "client/lib/options.h"
#include "client/lib/upload.h"
#include "client/lib/watcher.h"
#include "core/manifest/source.h"
#include "core/wire/features.h"
#include "tensorkeep/v1/access.pb.h"
#include "tensorkeep/v1/manage.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

class Transport;

struct SaveResult {
  static SaveResult Of(const v1::CommitResponse& response, uint64_t sent_bytes);

  v1::CheckpointInfo checkpoint;
  // The bytes of data that were sent. Reused chunks lower it, and retries raise it.
  uint64_t sent_bytes;
  // The remaining fields are copied from those of the same names in v1::CommitResponse.
  v1::Removals removed;
  uint64_t superseded_count = 0;
  std::string former_latest_id;
  std::optional<v1::RetentionPolicy> overruling_policy;
};

struct NewToken {
  v1::TokenInfo info;
  // The server receives only a hash of the secret, so the secret cannot be retrieved later.
  std::string secret;
};

struct Verification {
  // Describes each piece of damage. All three fields are empty if the checkpoint is intact.
  std::vector<std::string> problems;
  std::vector<std::string> damaged_blobs;
  // The damaged objects' names in the object store.
  std::set<std::string> damaged_objects;
};

// A client of one store. Cheap to copy, and safe to use from several threads. It connects on its
// first call and retries across a restart of the server, so a call that fails with UNAVAILABLE has
// already been retried. Names are [PROJECT/]RUN[@VERSION]; service.proto lists the status codes.
class Client {
 public:
  explicit Client(ClientOptions options = {});
  // For Tensorkeep's own tests: makes its calls through `transport` instead of gRPC.
  Client(ClientOptions options, std::unique_ptr<Transport> transport);

  // Returns a copy of this client whose calls `stop` cancels. Calls that take a stop token or a
  // Control of their own ignore `stop`.
  Client Until(std::stop_token stop) const;

  // Estimates how much space a save would take, and whether it fits. `name` may be empty. The
  // overload that takes a Source reads about 1% of the data if the save would be compressed, and
  // all of it if there is a base to reuse. For deltas, it sends up to 256 MiB of it.
  StatusOr<v1::EstimateResponse> Estimate(const std::string& name, const v1::Manifest& manifest,
                                          const SaveOptions& options = {}) const;
  StatusOr<v1::EstimateResponse> Estimate(const std::string& name, const Source& source,
                                          const SaveOptions& options = {}) const;

  // Saves `source` under `name`. OK means that the checkpoint is complete, durable and visible.
  // After UNAVAILABLE or CANCELLED it may or may not have been committed, but never in part; after
  // any other error it has not. Memory that the source lends through Borrow is sent without a copy.
  // If `name` has no step, calling Save again creates another checkpoint.
  StatusOr<SaveResult> Save(const std::string& name, const Source& source,
                            const SaveOptions& options = {}) const;

  // Saves a copy of `from`, with its metrics and notes. Any client may have opened `from`. The copy
  // keeps the original's step if `name` has none and the target run is empty. Within one project of
  // one server, no data is transferred and the two checkpoints share their stored bytes, unless the
  // options turn off `reuse` or set `base`, `compress`, `delta` or `store_as`.
  StatusOr<SaveResult> Copy(const Checkpoint& from, const std::string& name,
                            SaveOptions options = {}) const;

  // Starts a save with several writers. One process calls Begin and passes the upload's id to the
  // others, which call Join. Each writer calls Upload::Write, and then one calls Upload::Commit.
  StatusOr<Upload> Begin(const std::string& name, const v1::Manifest& manifest,
                         const SaveOptions& options = {}) const;
  Upload Join(std::string upload_id) const;

  // Opens a checkpoint for reading. `stop` also cancels later calls on the returned object.
  StatusOr<std::unique_ptr<Checkpoint>> Open(const std::string& name,
                                             const std::stop_token& stop = {}) const;

  // Like Open, but the manifest has only what that rank needs: no shards and, if a job of the same
  // size saved the state, none of the values that are other ranks' own.
  StatusOr<std::unique_ptr<Checkpoint>> OpenPart(const std::string& name, const RankOfJob& rank,
                                                 const std::stop_token& stop = {}) const;

  // Starts to watch a run, which need not exist yet.
  StatusOr<std::unique_ptr<Watcher>> Watch(const std::string& run,
                                           const WatchOptions& options = {}) const;

  // Has the server check every stored byte. Damage is reported in the result, not as an error.
  StatusOr<Verification> Verify(const v1::CheckpointInfo& checkpoint,
                                const Control& control = {}) const;

  // Returns the statistics of the tensors that hold a NaN or an Inf.
  StatusOr<std::vector<v1::BlobStats>> FindNonFinite(const v1::CheckpointInfo& checkpoint) const;

  // Streams the store's files to `take`, as `tensorkeep backup` does. `have` returns the paths of
  // the files that the caller already holds, whose data is not sent. If the stream breaks, the call
  // starts over and calls `have` again.
  Status Backup(const std::function<std::vector<std::string>()>& have,
                const std::function<Status(const v1::BackupResponse&)>& take) const;

  // Replaces one of the store's objects with a copy of `size` bytes, which `read` supplies. Returns
  // DATA_LOSS and changes nothing unless the copy matches the stored checksums.
  Status Repair(const std::string& object, uint64_t size,
                const std::function<Status(uint64_t offset, MutableBytes)>& read) const;

  StatusOr<NewToken> CreateToken(const std::string& label,
                                 const std::vector<v1::Grant>& grants) const;

  // Whether the server announces `feature`, one of the constants in core/wire/features.h.
  StatusOr<bool> Supports(std::string_view feature) const;

  // Returns the cause if some call of this client has been failing for half a second or more, and
  // is still being retried. Otherwise returns OK. Does not contact the server.
  Status CheckNoOutage() const;

  // Lists the checkpoints in the trash. `prefix` has the same meaning as in List.
  StatusOr<std::vector<v1::CheckpointInfo>> ListDeleted(const std::string& prefix = "") const;

  // Each of the remaining methods makes the call of the same name in service.proto, and merges its
  // streamed responses.
  StatusOr<std::vector<v1::CheckpointInfo>> List(const std::string& prefix = "") const;
  StatusOr<std::vector<v1::MetricPoint>> ListMetrics(const std::string& run) const;
  // For Delete and Undelete, the version in the name may also be a range of steps, FIRST..LAST,
  // unless a tag has that name.
  StatusOr<v1::DeleteResponse> Delete(const std::string& name) const;
  StatusOr<v1::DeleteResponse> Delete(v1::DeleteRequest request) const;
  StatusOr<v1::UndeleteResponse> Undelete(const std::string& name) const;
  StatusOr<v1::UndeleteResponse> Undelete(v1::UndeleteRequest request) const;
  StatusOr<v1::GetResumePointResponse> GetResumePoint(const std::string& name) const;
  StatusOr<v1::LabelResponse> Label(const v1::LabelRequest& request) const;
  StatusOr<v1::RollbackResponse> Rollback(const std::string& name,
                                          const std::string& job_id = "") const;
  StatusOr<v1::RetainResponse> Retain(v1::RetainRequest request) const;
  StatusOr<v1::ConfigureProjectResponse> ConfigureProject(
      const v1::ConfigureProjectRequest& request) const;
  StatusOr<v1::GetUsageResponse> GetUsage(const std::string& project = "") const;
  StatusOr<std::vector<v1::ListUploadsResponse>> ListUploads(const std::string& project = "") const;
  StatusOr<std::vector<v1::TokenInfo>> ListTokens() const;
  StatusOr<v1::RevokeTokenResponse> RevokeToken(const std::string& id) const;

 private:
  StatusOr<std::unique_ptr<Checkpoint>> CallOpen(v1::OpenRequest request,
                                                 const std::stop_token& stop) const;
  StatusOr<v1::BeginResponse> CallBegin(const std::string& name, const v1::Manifest& manifest,
                                        const SaveOptions& options, bool resume) const;
  StatusOr<Upload> Resume(const std::string& name, const Source& source,
                          const SaveOptions& options) const;

  // Returns FAILED_PRECONDITION if the server lacks the feature. `to` completes "it is too old to".
  Status Require(std::string_view feature, std::string_view to) const;

  std::shared_ptr<Connection> connection_;
  std::stop_token stop_;
};

}  // namespace tensorkeep
