// The few calls of S3 that a store needs, each tried again while that may help.
#pragma once

#include <span>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "server/objects/s3/http.h"

namespace tensorkeep::server {

// Names are relative to the options' prefix, and need no escaping. NOT_FOUND is for an object
// alone, never for the bucket, and only on the store's own word. Safe to use from several threads.
class Bucket {
 public:
  // `os` must outlive it.
  Bucket(Os& os, const S3Options& options) : options_(options), keys_(os), http_(options) {}

  // `checksum` is a header's line.
  Status Put(const std::string& name, File& body, uint64_t size, std::string checksum);

  // OUT_OF_RANGE if the object ends first.
  Status Get(const std::string& name, uint64_t offset, MutableBytes into);
  StatusOr<uint64_t> Size(const std::string& name);

  // Up to 1,000 at a time.
  Status Delete(std::span<const std::string> names);
  StatusOr<std::vector<std::string>> List();

 private:
  // `accept` is given each successful answer, and may still find it wanting.
  Status Send(const S3Request& request, absl::FunctionRef<Status(const S3Response&)> accept);
  Status SendOnce(const S3Request& request, absl::FunctionRef<Status(const S3Response&)> accept);

  const S3Options options_;
  KeySource keys_;
  S3Http http_;
};

}  // namespace tensorkeep::server
