// The S3 calls that an object store needs. Each retries transient errors until its timeout.
#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/os/os.h"
#include "server/objects/s3/http.h"

namespace tensorkeep::server {

// Names are relative to the options' prefix, and need no escaping. NOT_FOUND means that S3 reported
// a missing object, never a missing bucket. A 403, or a lack of keys, gives UNAVAILABLE without a
// retry, since another server may not have that problem. Safe to use from several threads.
class Bucket {
 public:
  enum class Versioning : uint8_t { kOff, kEnabled, kSuspended };

  Bucket(const S3Options& options, SharedKeys keys);

  // `checksum` is a whole header line, as BodyChecksum::Finish returns it.
  Status Put(const std::string& name, File& body, uint64_t size, std::string checksum);
  Status PutEmpty(const std::string& name);

  // OUT_OF_RANGE if the object ends first.
  Status Get(const std::string& name, uint64_t offset, MutableBytes into);
  StatusOr<uint64_t> Size(const std::string& name);

  // Deletes up to 1,000 objects in one request.
  Status Delete(std::span<const std::string> names);

  // Leaves out the names that have a slash, which belong to stores under longer prefixes.
  StatusOr<std::vector<std::string>> List();

  // Needs the permission s3:GetBucketVersioning.
  StatusOr<Versioning> GetVersioning();

  // These report what the responses so far have revealed, and send no request.
  bool has_made_versions() const { return has_made_versions_; }
  bool is_at_google() const { return is_at_google_; }

 private:
  // Sends the request, with retries. `accept` is given each 2xx response, and may still reject it.
  Status Send(const S3Request& request, absl::FunctionRef<Status(const S3Response&)> accept);
  Status SendOnce(const S3Request& request, absl::FunctionRef<Status(const S3Response&)> accept);
  Status AcceptPut(const S3Response& response);

  const S3Options options_;
  S3Http http_;
  const SharedKeys keys_;
  std::atomic<bool> has_made_versions_ = false;
  std::atomic<bool> is_at_google_ = false;
};

}  // namespace tensorkeep::server
