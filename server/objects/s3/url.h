// The URLs of stores and of issuers of keys. They are parsed by libcurl, which will also use them.
#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"

namespace tensorkeep::server {

struct UrlParts {
  bool is_https = false;
  std::string host;  // An IPv6 address keeps its brackets.
  // The scheme, the host, any port, and the path.
  std::string before_query;
  std::string query;
};

// Accepts only http and https. The error does not repeat the URL, which may hold a secret.
StatusOr<UrlParts> ParseUrl(const std::string& url);

std::string UrlEscape(const std::string& text);

// Returns Amazon's URL for a service such as "s3" or "sts".
std::string AmazonEndpoint(std::string_view service, const std::string& region);

// Returns the URL at which to resend a request for `from` that was redirected to `location`. It has
// the query parameters of both, in the form that S3Request::query needs. Refuses a redirect from
// https to http.
StatusOr<std::string> RedirectedUrl(const std::string& from, const std::string& location);

}  // namespace tensorkeep::server
