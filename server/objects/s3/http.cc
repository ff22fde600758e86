#include "server/objects/s3/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>

#include "server/objects/s3/url.h"

namespace tensorkeep::server {
namespace {

std::string BucketUrlOf(const S3Options& options) {
  using enum S3Options::Addressing;
  const bool at_amazon = options.endpoint.empty();
  std::string url = at_amazon ? AmazonEndpoint("s3", options.region) : options.endpoint;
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
  // The body's checksum header is signed, so the body need not be hashed a second time.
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

void Configure(CURL* curl, const S3Options& options) {
  constexpr long kBufferBytes = 256 * kKiB;
  constexpr long kConnectSeconds = 5;
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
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

// Sends the request that the exchange's handle has been set up for.
StatusOr<S3Response> Perform(Exchange& exchange) {
  CURL* const curl = exchange.curl;
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Exchange::Take);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  const CURLcode result = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);

  TK_RETURN_IF_ERROR(exchange.failure);
  if (result != CURLE_OK) {
    const bool lasting =
        result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    return Error(lasting ? StatusCode::kInternal : StatusCode::kUnavailable, "{}",
                 detail[0] != '\0' ? detail.data() : curl_easy_strerror(result));
  }
  S3Response& response = exchange.response;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  response.content_range = exchange.Header("content-range");
  response.bucket_region = exchange.Header("x-amz-bucket-region");
  response.version_id = exchange.Header("x-amz-version-id");
  response.is_from_google = !exchange.Header("x-guploader-uploadid").empty();
  const char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  if (location != nullptr) response.location = location;
  return std::move(response);
}

int AbortIfStopped(void* stop, curl_off_t /*to_receive*/, curl_off_t /*received*/,
                   curl_off_t /*to_send*/, curl_off_t /*sent*/) {
  return static_cast<std::stop_token*>(stop)->stop_requested() ? 1 : 0;
}

}  // namespace

S3Http::S3Http(S3Options options)
    : options_(std::move(options)), bucket_url_(BucketUrlOf(options_)) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
}

S3Http::Handle S3Http::TakeHandle() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return {curl_easy_init(), curl_easy_cleanup};
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  return handle;
}

StatusOr<S3Response> S3Http::Send(const S3Request& request, const S3Keys& keys) {
  constexpr long kTemporaryRedirect = 307;
  constexpr int kMostRedirects = 5;
  std::string url = bucket_url_ + request.key + (request.query.empty() ? "" : "?") + request.query;
  // libcurl could follow redirects itself, but it would not sign a request for another host.
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    TK_ASSIGN_OR_RETURN(S3Response response, SendTo(url, request, keys));
    if (response.status != kTemporaryRedirect || response.location.empty()) return response;
    TK_ASSIGN_OR_RETURN(url, RedirectedUrl(url, response.location));
  }
  return Error(StatusCode::kUnavailable, "it redirects more than {} times", kMostRedirects);
}

StatusOr<S3Response> S3Http::SendTo(const std::string& url, const S3Request& request,
                                    const S3Keys& keys) {
  const Headers headers = HeadersOf(request, keys);
  Handle handle = TakeHandle();
  CURL* const curl = handle.get();
  Exchange exchange = {curl, request};

  Configure(curl, options_);
  curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", options_.region).c_str());
  curl_easy_setopt(curl, CURLOPT_USERNAME, keys.id.c_str());
  curl_easy_setopt(curl, CURLOPT_PASSWORD, keys.secret.c_str());
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  if (request.read_body) {
    curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body_size));
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, Exchange::Give);
    curl_easy_setopt(curl, CURLOPT_READDATA, &exchange);
  }
  TK_ASSIGN_OR_RETURN(S3Response response, Perform(exchange));
  curl_easy_reset(curl);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(handle));
  return response;
}

StatusOr<S3Response> SendToIssuer(const IssuerRequest& request, const S3Options& options,
                                  std::chrono::steady_clock::time_point give_up,
                                  std::stop_token stop) {
  TK_RETURN_IF_ERROR(ParseUrl(request.url).status());
  const Headers headers(
      request.authorization.empty()
          ? nullptr
          : curl_slist_append(nullptr, ("Authorization: " + request.authorization).c_str()),
      curl_slist_free_all);
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* const curl = handle.get();
  const S3Request whole_answer;
  Exchange exchange = {curl, whole_answer};
  const long left_ms = (give_up - std::chrono::steady_clock::now()) / std::chrono::milliseconds(1);

  Configure(curl, options);
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  if (!request.form.empty()) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.form.c_str());
  if (request.bypass_proxy) curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max(left_ms, 1L));
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, AbortIfStopped);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &stop);
  return Perform(exchange);
}

}  // namespace tensorkeep::server
