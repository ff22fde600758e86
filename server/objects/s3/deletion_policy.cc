#include "server/objects/s3/deletion_policy.h"

namespace tensorkeep::server {

StatusOr<Bucket::Versioning> DeletionPolicy::AskVersioning() {
  StatusOr<Bucket::Versioning> versioning = bucket_.GetVersioning();
  if (versioning.ok()) return versioning;
  // GetVersioning needs a permission of its own, but the response to any PUT in a versioned bucket
  // has a version id. The slash keeps the probe out of the store's listing.
  const std::string probe = ".probe/versioning";
  TK_RETURN_IF_ERROR(bucket_.PutEmpty(probe));
  bucket_.Delete({&probe, 1}).IgnoreError();
  return bucket_.has_made_versions() ? Bucket::Versioning::kEnabled : Bucket::Versioning::kOff;
}

std::string DeletionPolicy::Describe() {
  constexpr int64_t kRetryMs = 60'000;
  const std::scoped_lock lock(mutex_);
  if (!versioning_ && os_.NowUnixMs() >= next_try_ms_) {
    if (const StatusOr<Bucket::Versioning> asked = AskVersioning(); asked.ok())
      versioning_ = *asked;
    next_try_ms_ = os_.NowUnixMs() + kRetryMs;
  }
  if (versioning_ == Bucket::Versioning::kEnabled || bucket_.has_made_versions()) {
    return "The bucket is versioned, so deleted objects are kept, and billed, until a lifecycle "
           "rule expires their noncurrent versions.";
  }
  if (versioning_ == Bucket::Versioning::kSuspended) {
    return "The bucket's versioning is suspended, so objects from before then are kept, and "
           "billed, "
           "after their deletion, until a lifecycle rule expires their noncurrent versions.";
  }
  if (bucket_.is_at_google()) {
    return "The bucket is at Google Cloud Storage, where deleted objects are kept, and billed, for "
           "7 days or more unless soft delete has been turned off.";
  }
  return "";
}

}  // namespace tensorkeep::server
