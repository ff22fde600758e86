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
  // Less than the checkpoint's size where chunks were reused, and more after a retry.
  uint64_t sent_bytes;
  // As in v1::CommitResponse.
  v1::Removals removed;
  uint64_t superseded_count = 0;
  std::string former_latest_id;
  std::optional<v1::RetentionPolicy> overruling_policy;
};

struct NewToken {
  v1::TokenInfo info;
  // Only its hash has been sent, so nothing can show it again.
  std::string secret;
};

struct Verification {
  // All are empty if the checkpoint is sound.
  std::vector<std::string> problems;
  std::vector<std::string> damaged_blobs;
  // By their names in the store.
  std::set<std::string> damaged_objects;
};

// Cheap to copy, and safe to use from several threads. It connects on its first call, and rides out
// a restart of the server by itself, so a call that fails with UNAVAILABLE has already been
// retried. Names are [PROJECT/]RUN[@VERSION]; service.proto lists the status codes.
class Client {
 public:
  explicit Client(ClientOptions options = {});
  // Makes its calls through `transport`, in place of gRPC.
  Client(ClientOptions options, std::unique_ptr<Transport> transport);

  // A copy whose calls that take no stop token or Control of their own are ended by `stop`.
  Client Until(std::stop_token stop) const;

  // What Save would take, and whether it fits. `name` may be empty. The second form reads about 1%
  // of the data if the save would be compressed, and all of it if there is a base to reuse.
  StatusOr<v1::EstimateResponse> Estimate(const std::string& name, const v1::Manifest& manifest,
                                          const SaveOptions& options = {}) const;
  StatusOr<v1::EstimateResponse> Estimate(const std::string& name, const Source& source,
                                          const SaveOptions& options = {}) const;

  // OK means that the checkpoint is whole, durable and visible. After UNAVAILABLE or CANCELLED it
  // may have been committed, whole; after any other error it has not. Memory that the source lends
  // is sent without a copy. Calling again without a step makes another checkpoint.
  StatusOr<SaveResult> Save(const std::string& name, const Source& source,
                            const SaveOptions& options = {}) const;

  // Saves a copy of `from`, which any client may have opened, with its metrics and its notes. It
  // keeps its step if `name` has none and that run is empty. Within one project of one server, no
  // data travels and the two share their bytes, unless the options ask for another base or another
  // form.
  StatusOr<SaveResult> Copy(const Checkpoint& from, const std::string& name,
                            SaveOptions options = {}) const;

  // For several writers: one begins, all write, and one commits.
  StatusOr<Upload> Begin(const std::string& name, const v1::Manifest& manifest,
                         const SaveOptions& options = {}) const;
  Upload Join(std::string upload_id) const;

  // `stop` also applies to the checkpoint's later calls.
  StatusOr<std::unique_ptr<Checkpoint>> Open(const std::string& name,
                                             const std::stop_token& stop = {}) const;

  // Has the server check every stored byte. Damage is a result, not an error.
  StatusOr<Verification> Verify(const v1::CheckpointInfo& checkpoint,
                                const Control& control = {}) const;

  // The tensors that hold a NaN or an Inf.
  StatusOr<std::vector<v1::BlobStats>> FindNonFinite(const v1::CheckpointInfo& checkpoint) const;

  // Receives the store's files; client/transfer/backup/backup.h writes them to a folder. If the
  // call breaks off it starts over, and asks again which files the caller has.
  Status Backup(const std::function<std::vector<std::string>()>& have,
                const std::function<Status(const v1::BackupResponse&)>& take) const;

  // Sends a copy of one of the store's objects, to take its place. DATA_LOSS, and no change, unless
  // the copy matches the stored checksums.
  Status Repair(const std::string& object, uint64_t size,
                const std::function<Status(uint64_t offset, MutableBytes)>& read) const;

  StatusOr<NewToken> CreateToken(const std::string& label,
                                 const std::vector<v1::Grant>& grants) const;

  // Whether the server announces a feature of core/wire/features.h.
  StatusOr<bool> Supports(std::string_view feature) const;

  // The trash. The prefix is as for List.
  StatusOr<std::vector<v1::CheckpointInfo>> ListDeleted(const std::string& prefix = "") const;

  // The rest are the calls of the same names in service.proto, with their answers joined.
  StatusOr<std::vector<v1::CheckpointInfo>> List(const std::string& prefix = "") const;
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
  StatusOr<v1::BeginResponse> CallBegin(const std::string& name, const v1::Manifest& manifest,
                                        const SaveOptions& options, bool resume) const;
  StatusOr<Upload> Resume(const std::string& name, const Source& source,
                          const SaveOptions& options) const;

  // FAILED_PRECONDITION if the server is too old for `what`.
  Status RequireHistory(std::string_view what) const;

  std::shared_ptr<Connection> connection_;
  std::stop_token stop_;
};

}  // namespace tensorkeep
