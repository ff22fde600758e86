// Requests, each tried once: signed ones to the store, and plain ones to an issuer of keys.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "server/objects/s3/keys/keys.h"
#include "server/objects/s3/options.h"

namespace tensorkeep::server {

struct S3Request {
  const char* method = "GET";
  // Empty for the bucket itself.
  std::string key;
  // Sorted and encoded, with an "=" after each name, since libcurl signs it as it stands.
  std::string query;
  std::vector<std::string> headers;

  uint64_t body_size = 0;
  std::function<Status(uint64_t offset, MutableBytes into)> read_body;

  // If this is not empty, only as many bytes as it holds are asked for, and put there.
  MutableBytes range;
  uint64_t range_offset = 0;
};

struct S3Response {
  long status = 0;
  std::string content_range;
  std::string bucket_region;
  std::string version_id;
  // Where a redirect points, as an absolute URL.
  std::string location;
  bool is_from_google = false;
  // A range's bytes are only counted.
  std::string body;
  uint64_t range_bytes = 0;
};

// Keeps its connections open. Safe to use from several threads.
class S3Http {
 public:
  explicit S3Http(S3Options options);

  // UNAVAILABLE if no whole answer came. A temporary redirect is followed, and signed anew.
  StatusOr<S3Response> Send(const S3Request& request, const S3Keys& keys);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Handle TakeHandle();
  StatusOr<S3Response> SendTo(const std::string& url, const S3Request& request, const S3Keys& keys);

  const S3Options options_;
  const std::string bucket_url_;
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

struct IssuerRequest {
  std::string url;
  // The body of a POST. Without one, the request is a GET.
  std::string form;
  // The value of that header, if it is to be sent.
  std::string authorization;
  bool bypass_proxy = false;
};

// Follows no redirect. UNAVAILABLE if no whole answer came before `give_up`, or a stop.
StatusOr<S3Response> SendToIssuer(const IssuerRequest& request, const S3Options& options,
                                  std::chrono::steady_clock::time_point give_up,
                                  std::stop_token stop);

}  // namespace tensorkeep::server
