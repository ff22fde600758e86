// Finding out whether a bucket keeps the bytes of deleted objects.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "server/objects/s3/bucket.h"

namespace tensorkeep::server {

// Needs no permission beyond the four that a store has anyway. Safe to use from several threads.
class DeletionPolicy {
 public:
  // `os` and `bucket` must outlive this object.
  DeletionPolicy(Os& os, Bucket& bucket) : os_(os), bucket_(bucket) {}

  // Implements ObjectStore::KeepsDeletedBytes. If S3 does not answer, the result is empty, and a
  // call at least a minute later asks again.
  std::string Describe();

 private:
  StatusOr<Bucket::Versioning> AskVersioning();

  Os& os_;
  Bucket& bucket_;
  std::mutex mutex_;
  std::optional<Bucket::Versioning> versioning_;
  int64_t next_try_ms_ = 0;
};

}  // namespace tensorkeep::server
