// HTTP requests without retries: signed ones to S3, and unsigned ones to an issuer of keys.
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
  // Must be sorted and URL-encoded, with an "=" after each name, since libcurl signs it as is.
  std::string query;
  std::vector<std::string> headers;

  uint64_t body_size = 0;
  std::function<Status(uint64_t offset, MutableBytes into)> read_body;

  // If not empty, the request asks for this many bytes at `range_offset`, and stores them here.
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
  // The response to a range request goes to S3Request::range instead, and `range_bytes` counts it.
  std::string body;
  uint64_t range_bytes = 0;
};

// Sends signed requests over a pool of open connections. Safe to use from several threads.
class S3Http {
 public:
  explicit S3Http(S3Options options);

  // Returns UNAVAILABLE if no complete response arrives. Follows temporary redirects, and signs
  // each request again.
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
  // The value of the Authorization header. Empty for none.
  std::string authorization;
  bool bypass_proxy = false;
};

// Follows no redirects. Returns UNAVAILABLE if no complete response arrives before `give_up`, or if
// a stop is requested.
StatusOr<S3Response> SendToIssuer(const IssuerRequest& request, const S3Options& options,
                                  std::chrono::steady_clock::time_point give_up,
                                  std::stop_token stop);

}  // namespace tensorkeep::server
