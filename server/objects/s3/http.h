// One signed request, tried once. The only contact with libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/objects/s3/keys.h"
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
  // A range's bytes are only counted.
  std::string body;
  uint64_t range_bytes = 0;
};

// Keeps its connections open. Safe to use from several threads.
class S3Http {
 public:
  explicit S3Http(S3Options options);

  // UNAVAILABLE if no whole answer came.
  StatusOr<S3Response> Send(const S3Request& request, const S3Keys& keys);

  static std::string Escape(const std::string& text);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Handle TakeHandle();

  const S3Options options_;
  const std::string bucket_url_;
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

}  // namespace tensorkeep::server
