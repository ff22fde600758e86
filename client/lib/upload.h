// An upload that the caller drives, for saves with several writers or for resuming. With one
// writer, Client::Save does all of this.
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

// A save that is admitted and not yet committed. Every call is safe to retry. Write is also safe to
// call from several threads.
class Upload {
 public:
  Upload(Upload&&) = default;
  Upload& operator=(Upload&&) = delete;

  // An Upload from Client::Begin renews its lease, and its destructor aborts the upload unless it
  // was committed or detached. An Upload from Client::Join renews the lease only during Write, and
  // its destructor does nothing.
  ~Upload();

  // Returns the id that other writers pass to Client::Join.
  const std::string& id() const { return id_; }

  // Sends the segments of `writer`, or of all writers, that the server still lacks. The source must
  // have the upload's blobs at the same indexes, and the bytes of that writer's shards. Of the
  // options, `reuse`, `base`, `previous` and `control` apply. Returns the bytes of data that were
  // sent.
  StatusOr<uint64_t> Write(const Source& source, std::optional<uint32_t> writer = std::nullopt,
                           const SaveOptions& options = {}) const;

  // The same for a source that has only this writer's blobs. `blob_indexes` has the index that each
  // of them has in the upload.
  StatusOr<uint64_t> WritePart(const Source& source, std::span<const uint32_t> blob_indexes,
                               uint32_t writer, const SaveOptions& options = {}) const;

  // Makes the checkpoint durable and visible. Fails while any writer's segment is missing.
  StatusOr<v1::CheckpointInfo> Commit(const std::stop_token& stop = {});
  // Like Commit, but also reports what the commit removed or superseded.
  StatusOr<v1::CommitResponse> CommitAndReport(const std::stop_token& stop = {});
  Status Abort(const std::stop_token& stop = {});

  // Stops renewing the lease, and keeps the destructor from aborting. The upload stays open for
  // other writers until its lease expires.
  void Detach();

 private:
  friend class Client;

  // If `lease_seconds` is set, this object owns the upload: it renews the lease and aborts on
  // destruction.
  Upload(std::shared_ptr<Connection> connection, std::string id,
         std::optional<uint32_t> lease_seconds);

  // `copies_base` promises that the upload has the manifest and the values of its base.
  // `blob_indexes` is as for WritePart, or empty if the source has the upload's blobs.
  StatusOr<uint64_t> Send(const Source& source, std::optional<uint32_t> writer,
                          const SaveOptions& options, bool copies_base,
                          std::span<const uint32_t> blob_indexes = {}) const;

  std::shared_ptr<Connection> connection_;
  std::string id_;
  std::jthread lease_keeper_;  // Runs while this object owns the upload.
};

}  // namespace tensorkeep
