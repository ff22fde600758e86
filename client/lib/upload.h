// A save in flight, for several writers or for resuming. Client::Save does all this for one writer.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "client/lib/options.h"
#include "core/manifest/source.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep {

class Connection;

// Every call is safe to repeat, and Write to make from several threads.
class Upload {
 public:
  Upload(Upload&&) = default;
  Upload& operator=(Upload&&) = delete;

  // The Upload that Begin returned keeps the lease alive and, unless it was committed or detached,
  // aborts when it is destroyed. One that Join returned does neither.
  ~Upload();

  // What other writers pass to Client::Join.
  const std::string& id() const { return id_; }

  // Sends the segments of `writer`, or of all writers, that the server still lacks. The source must
  // have the upload's blobs at the same indexes, and the bytes of that writer's shards. Of the
  // options, `reuse`, `base` and `control` apply. Returns the bytes of data that were sent.
  StatusOr<uint64_t> Write(const Source& source, std::optional<uint32_t> writer = std::nullopt,
                           const SaveOptions& options = {}) const;

  // Fails while any writer's segment is missing.
  StatusOr<v1::CheckpointInfo> Commit(const std::stop_token& stop = {});
  // The same, with what the commit removed or superseded.
  StatusOr<v1::CommitResponse> CommitAndReport(const std::stop_token& stop = {});
  Status Abort(const std::stop_token& stop = {});

  // Leaves the upload to other writers, and to its lease.
  void Detach();

 private:
  friend class Client;

  // Owns the upload if it is given the lease's length.
  Upload(std::shared_ptr<Connection> connection, std::string id,
         std::optional<uint32_t> lease_seconds);

  // `copies_base` promises that the upload has the manifest and the values of its base.
  StatusOr<uint64_t> Send(const Source& source, std::optional<uint32_t> writer,
                          const SaveOptions& options, bool copies_base) const;

  std::shared_ptr<Connection> connection_;
  std::string id_;
  std::jthread lease_keeper_;  // Runs while this owns the upload.
};

}  // namespace tensorkeep
