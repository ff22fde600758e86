#include "server/objects/s3/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>

namespace tensorkeep::server {
namespace {

std::string BucketUrlOf(const S3Options& options) {
  using enum S3Options::Addressing;
  const bool at_amazon = options.endpoint.empty();
  std::string url = at_amazon ? fmt::format("https://s3.{}.amazonaws.com{}", options.region,
                                            options.region.starts_with("cn-") ? ".cn" : "")
                              : options.endpoint;
  // Amazon's certificates do not cover a bucket with a dot in its name.
  const bool is_one_label = options.bucket.find('.') == std::string::npos;
  if (options.addressing.value_or(at_amazon && is_one_label ? kVirtualHost : kPath) == kPath)
    return fmt::format("{}/{}/", url, options.bucket);
  return url.insert(url.find("//") + 2, options.bucket + ".") + "/";
}

// The state of one request, for libcurl's callbacks.
struct Exchange {
  static size_t Give(char* into, size_t /*one*/, size_t room, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    const uint64_t size = std::min<uint64_t>(room, exchange.request.body_size - exchange.given);
    exchange.failure =
        exchange.request.read_body(exchange.given, std::as_writable_bytes(std::span(into, size)));
    exchange.given += size;
    return exchange.failure.ok() ? size : CURL_READFUNC_ABORT;
  }

  static size_t Take(char* from, size_t /*one*/, size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    exchange.failure = exchange.Keep({from, size});
    return exchange.failure.ok() ? size : 0;
  }

  Status Keep(std::string_view bytes) {
    constexpr uint64_t kLongestText = 16 * kMiB;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    const bool is_range = !request.range.empty() && response.status / 100 == 2;
    const uint64_t room = is_range ? request.range.size() - response.range_bytes
                                   : kLongestText - response.body.size();
    if (bytes.size() > room) return Error(StatusCode::kInternal, "it sent more than was asked for");
    if (is_range) {
      CopyBytes(AsBytes(bytes), request.range.subspan(response.range_bytes));
      response.range_bytes += bytes.size();
    } else {
      response.body += bytes;
    }
    return OkStatus();
  }

  std::string Header(const char* name) const {
    curl_header* header = nullptr;
    return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value
                                                                                   : "";
  }

  CURL* curl;
  const S3Request& request;
  S3Response response;
  uint64_t given = 0;
  Status failure;
};

using Headers = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

Headers HeadersOf(const S3Request& request, const S3Keys& keys) {
  std::vector<std::string> lines = request.headers;
  // A body's checksum is signed, so it need not be hashed a second time.
  lines.emplace_back("x-amz-content-sha256: UNSIGNED-PAYLOAD");
  if (!keys.session_token.empty()) lines.push_back("x-amz-security-token: " + keys.session_token);
  if (!request.range.empty()) {
    lines.push_back(fmt::format("range: bytes={}-{}", request.range_offset,
                                request.range_offset + request.range.size() - 1));
  }
  curl_slist* list = nullptr;
  for (const std::string& line : lines) list = curl_slist_append(list, line.c_str());
  return {list, curl_slist_free_all};
}

void Configure(CURL* curl, const S3Options& options, const S3Keys& keys) {
  constexpr long kBufferBytes = 256 * kKiB;
  constexpr long kConnectSeconds = 5;
  curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", options.region).c_str());
  curl_easy_setopt(curl, CURLOPT_USERNAME, keys.id.c_str());
  curl_easy_setopt(curl, CURLOPT_PASSWORD, keys.secret.c_str());
  if (!options.authorities.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, options.authorities.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "tensorkeep/" TENSORKEEP_VERSION);
  curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{options.timeout.count()});
}

}  // namespace

S3Http::S3Http(S3Options options)
    : options_(std::move(options)), bucket_url_(BucketUrlOf(options_)) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
}

std::string S3Http::Escape(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  return escaped.get();
}

S3Http::Handle S3Http::TakeHandle() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return {curl_easy_init(), curl_easy_cleanup};
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  return handle;
}

StatusOr<S3Response> S3Http::Send(const S3Request& request, const S3Keys& keys) {
  const Headers headers = HeadersOf(request, keys);
  const std::string url =
      bucket_url_ + request.key + (request.query.empty() ? "" : "?") + request.query;
  std::array<char, CURL_ERROR_SIZE> detail{};
  Handle handle = TakeHandle();
  CURL* const curl = handle.get();
  Exchange exchange = {curl, request};

  Configure(curl, options_, keys);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Exchange::Take);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  if (request.read_body) {
    curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body_size));
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, Exchange::Give);
    curl_easy_setopt(curl, CURLOPT_READDATA, &exchange);
  }
  const CURLcode result = curl_easy_perform(curl);

  TK_RETURN_IF_ERROR(exchange.failure);
  if (result != CURLE_OK) {
    const bool lasting =
        result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    return Error(lasting ? StatusCode::kInternal : StatusCode::kUnavailable, "{}",
                 detail[0] != '\0' ? detail.data() : curl_easy_strerror(result));
  }
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange.response.status);
  exchange.response.content_range = exchange.Header("content-range");
  exchange.response.bucket_region = exchange.Header("x-amz-bucket-region");
  curl_easy_reset(curl);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(handle));
  return std::move(exchange.response);
}

}  // namespace tensorkeep::server
