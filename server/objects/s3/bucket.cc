#include "server/objects/s3/bucket.h"

#include <algorithm>
#include <pugixml.hpp>
#include <set>
#include <thread>

#include "core/base/hash.h"
#include "core/base/quantity.h"
#include "core/base/text.h"
#include "server/objects/s3/checksum.h"
#include "server/objects/s3/url.h"

namespace tensorkeep::server {
namespace {

using std::chrono::milliseconds;

constexpr long kPartialContent = 206;

// Transient errors map to UNAVAILABLE. PERMISSION_DENIED is for errors that a retry will not cure
// but that another server may not have; Send reports it as UNAVAILABLE.
StatusCode CodeOf(long status, std::string_view code) {
  // The codes that Amazon's SDKs retry, and those for a body that was corrupted in transit.
  static const std::set<std::string_view> kRetryableCodes = {
      "BadDigest",
      "BandwidthLimitExceeded",
      "EC2ThrottledException",
      "ExpiredToken",
      "IncompleteBody",
      "InternalError",
      "LimitExceededException",
      "OperationAborted",
      "PriorRequestNotComplete",
      "ProvisionedThroughputExceededException",
      "RequestLimitExceeded",
      "RequestThrottled",
      "RequestThrottledException",
      "RequestTimeTooSkewed",
      "RequestTimeout",
      "RequestTimeoutException",
      "ServiceUnavailable",
      "SlowDown",
      "ThrottledException",
      "Throttling",
      "ThrottlingException",
      "TokenRefreshRequired",
      "TooManyRequestsException",
      "TransactionInProgressException",
      "XAmzContentChecksumMismatch"};
  if (status == 401 || status == 403 || code == "InvalidToken")
    return StatusCode::kPermissionDenied;
  if (code == "NoSuchKey") return StatusCode::kNotFound;
  if (status == 416) return StatusCode::kOutOfRange;
  if (status == 507) return StatusCode::kResourceExhausted;
  if (status == 408 || status == 429 || (status >= 500 && status != 501) ||
      kRetryableCodes.contains(code))
    return StatusCode::kUnavailable;
  return StatusCode::kInternal;
}

// Whether new keys may succeed where these did not.
bool RejectsKeys(std::string_view code) {
  return code == "ExpiredToken" || code == "TokenRefreshRequired" || code == "InvalidToken" ||
         code == "InvalidAccessKeyId";
}

Status ErrorIn(const pugi::xml_node& error, const S3Response& response) {
  const std::string_view code = error.child_value("Code");
  std::string message = fmt::format("HTTP {}", response.status);
  if (!code.empty())
    message += fmt::format(", {} {}", Printable(code), Quoted(error.child_value("Message")));
  if (code == "RequestTimeTooSkewed") message += "; set this server's clock";
  if (!response.bucket_region.empty())
    message += "; the bucket's region is " + Quoted(response.bucket_region);
  return {CodeOf(response.status, code), message};
}

// Parses an XML response. One with a 2xx status may still be truncated, or hold an error.
StatusOr<pugi::xml_node> Parse(const S3Response& response, const char* root,
                               pugi::xml_document& document) {
  const bool whole = document.load_buffer(response.body.data(), response.body.size());
  if (whole && !document.child(root).empty()) return document.child(root);
  if (whole && !document.child("Error").empty()) return ErrorIn(document.child("Error"), response);
  return Error(StatusCode::kUnavailable, "its answer is no {}; is that an S3 endpoint?", root);
}

// Returns the size of the whole object, from the response to a range request.
StatusOr<uint64_t> SizeOfWhole(const S3Response& response, uint64_t offset) {
  // A server may answer a range that covers the whole object with a plain 200.
  if (response.status != kPartialContent && offset == 0) return response.range_bytes;
  const std::string_view range = response.content_range;
  const std::string expected =
      fmt::format("bytes {}-{}/", offset, offset + response.range_bytes - 1);
  if (range.starts_with(expected)) {
    if (const std::optional<uint64_t> size = ParseUnsigned(range.substr(expected.size())))
      return *size;
  }
  return Error(StatusCode::kUnavailable, "it sent another range than was asked for");
}

}  // namespace

Bucket::Bucket(const S3Options& options, SharedKeys keys)
    : options_(options), http_(options), keys_(std::move(keys)) {}

Status Bucket::SendOnce(const S3Request& request,
                        absl::FunctionRef<Status(const S3Response&)> accept) {
  const StatusOr<S3Keys> keys = keys_.ok() ? (*keys_)->Get() : keys_.status();
  if (!keys.ok()) return {StatusCode::kPermissionDenied, keys.status().message()};
  TK_ASSIGN_OR_RETURN(const S3Response response, http_.Send(request, *keys));
  if (response.is_from_google) is_at_google_ = true;
  if (response.status / 100 == 2) return accept(response);
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  const pugi::xml_node error = document.child("Error");
  if (RejectsKeys(error.child_value("Code"))) (*keys_)->NoteRejected();
  return ErrorIn(error, response);
}

Status Bucket::Send(const S3Request& request, absl::FunctionRef<Status(const S3Response&)> accept) {
  const auto give_up = std::chrono::steady_clock::now() + options_.timeout;
  for (milliseconds backoff(20);; backoff = std::min(2 * backoff, milliseconds(4000))) {
    Status status = SendOnce(request, accept);
    // Add jitter, so that requests that were throttled together do not retry together.
    const milliseconds wait = backoff / 2 + milliseconds(RandomHash().low % (backoff.count() / 2));
    if (!absl::IsUnavailable(status) || std::chrono::steady_clock::now() + wait > give_up) {
      if (absl::IsPermissionDenied(status)) status = {StatusCode::kUnavailable, status.message()};
      return Annotate(status, fmt::format("the store s3://{}/{}", options_.bucket,
                                          request.key.empty() ? options_.prefix : request.key));
    }
    std::this_thread::sleep_for(wait);
  }
}

Status Bucket::AcceptPut(const S3Response& response) {
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  // A 2xx response that holds an error means that the object was not stored, whatever its code.
  if (const pugi::xml_node error = document.child("Error"))
    return {StatusCode::kUnavailable, ErrorIn(error, response).message()};
  if (!response.version_id.empty() && response.version_id != "null") has_made_versions_ = true;
  return OkStatus();
}

Status Bucket::Put(const std::string& name, File& body, uint64_t size, std::string checksum) {
  return Send({.method = "PUT",
               .key = options_.prefix + name,
               .headers = {std::move(checksum)},
               .body_size = size,
               .read_body = std::bind_front(&File::ReadAt, &body)},
              std::bind_front(&Bucket::AcceptPut, this));
}

Status Bucket::PutEmpty(const std::string& name) {
  return Send({.method = "PUT",
               .key = options_.prefix + name,
               .headers = {BodyChecksum(options_.checksum).Finish()},
               .read_body = [](uint64_t, MutableBytes) { return OkStatus(); }},
              std::bind_front(&Bucket::AcceptPut, this));
}

StatusOr<Bucket::Versioning> Bucket::GetVersioning() {
  Versioning versioning = Versioning::kOff;
  TK_RETURN_IF_ERROR(Send({.query = "versioning="}, [&](const S3Response& response) -> Status {
    pugi::xml_document document;
    TK_ASSIGN_OR_RETURN(const pugi::xml_node result,
                        Parse(response, "VersioningConfiguration", document));
    const std::string_view state = result.child_value("Status");
    if (state == "Enabled") versioning = Versioning::kEnabled;
    if (state == "Suspended") versioning = Versioning::kSuspended;
    return OkStatus();
  }));
  return versioning;
}

Status Bucket::Get(const std::string& name, uint64_t offset, MutableBytes into) {
  if (into.empty()) return Size(name).status();
  return Send({.key = options_.prefix + name, .range = into, .range_offset = offset},
              [&](const S3Response& response) -> Status {
                TK_ASSIGN_OR_RETURN(const uint64_t size, SizeOfWhole(response, offset));
                if (response.range_bytes == into.size()) return OkStatus();
                return size < offset + into.size()
                           ? Error(StatusCode::kOutOfRange, "it ends after {} bytes", size)
                           : Error(StatusCode::kUnavailable, "it sent less than was asked for");
              });
}

// This uses GET because the response to a HEAD has no body, and so cannot tell a missing object
// from a missing bucket.
StatusOr<uint64_t> Bucket::Size(const std::string& name) {
  std::byte first{};
  uint64_t size = 0;
  const Status status = Send({.key = options_.prefix + name, .range = {&first, 1}},
                             [&](const S3Response& response) -> Status {
                               TK_ASSIGN_OR_RETURN(size, SizeOfWhole(response, 0));
                               return OkStatus();
                             });
  if (!absl::IsOutOfRange(status)) TK_RETURN_IF_ERROR(status);
  return size;
}

Status Bucket::Delete(std::span<const std::string> names) {
  std::string body = "<Delete><Quiet>true</Quiet>";
  for (const std::string& name : names)
    body += fmt::format("<Object><Key>{}{}</Key></Object>", options_.prefix, name);
  body += "</Delete>";
  BodyChecksum checksum(options_.checksum);
  checksum.Add(AsBytes(body));

  const auto read_body = [&](uint64_t offset, MutableBytes into) {
    CopyBytes(AsBytes(body).subspan(offset, into.size()), into);
    return OkStatus();
  };
  const auto check_each = [](const S3Response& response) -> Status {
    pugi::xml_document document;
    TK_ASSIGN_OR_RETURN(const pugi::xml_node result, Parse(response, "DeleteResult", document));
    for (const pugi::xml_node& error : result.children("Error")) {
      const Status status = ErrorIn(error, response);
      if (!absl::IsNotFound(status))
        return Annotate(status, "cannot delete " + Printable(error.child_value("Key")));
    }
    return OkStatus();
  };
  return Send({.method = "POST",
               .query = "delete=",
               .headers = {checksum.Finish(), "content-type: application/xml"},
               .body_size = body.size(),
               .read_body = read_body},
              check_each);
}

StatusOr<std::vector<std::string>> Bucket::List() {
  std::vector<std::string> names;
  std::string token;
  // A page may be short, or empty, and yet not be the last.
  const auto add_page = [&](const S3Response& response) -> Status {
    pugi::xml_document document;
    TK_ASSIGN_OR_RETURN(const pugi::xml_node page, Parse(response, "ListBucketResult", document));
    const bool truncated = page.child("IsTruncated").text().as_bool();
    const std::string next = truncated ? page.child_value("NextContinuationToken") : "";
    if (truncated && (next.empty() || next == token))
      return Error(StatusCode::kInternal, "its listing breaks off, with no way to go on");
    token = next;
    for (const pugi::xml_node& object : page.children("Contents")) {
      const std::string_view key = object.child_value("Key");
      // Not every store heeds the delimiter.
      if (key.size() > options_.prefix.size() && key.starts_with(options_.prefix) &&
          key.find('/', options_.prefix.size()) == std::string_view::npos)
        names.emplace_back(key.substr(options_.prefix.size()));
    }
    return OkStatus();
  };
  do {
    const std::string from = token.empty() ? "" : "continuation-token=" + UrlEscape(token) + "&";
    TK_RETURN_IF_ERROR(
        Send({.query = from + "delimiter=%2F&list-type=2&prefix=" + UrlEscape(options_.prefix)},
             add_page));
  } while (!token.empty());
  std::ranges::sort(names);
  return names;
}

}  // namespace tensorkeep::server
