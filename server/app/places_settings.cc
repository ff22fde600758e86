#include "server/app/places_settings.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "core/base/quantity.h"
#include "core/base/text.h"

namespace tensorkeep::server {
namespace {

// The error omits the URL, since it may hold a password.
StatusOr<std::string> ParseCatalog(std::string_view url) {
  if (url.starts_with("postgresql://") || url.starts_with("postgres://")) return std::string(url);
  return Invalid("it must be a URL such as postgresql://USER@HOST/DATABASE");
}

// Whether `text` is not empty, and has only ASCII letters, digits and characters of `others`.
bool IsPlain(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return absl::ascii_isalnum(c) || others.find(c) != std::string_view::npos;
  });
}

Status ParseStore(std::string_view url, S3Options& s3) {
  constexpr size_t kLongest = 900;  // A key, with an object's name, may have 1,024 bytes.
  absl::string_view rest(url.data(), url.size());
  const bool is_s3 = absl::ConsumePrefix(&rest, "s3://");
  absl::ConsumeSuffix(&rest, "/");
  const std::vector<std::string> parts = absl::StrSplit(rest, '/');
  const auto is_plain = [](const std::string& part) {
    return IsPlain(part, "._-") && part[0] != '.';
  };
  if (!is_s3 || rest.size() > kLongest || !std::ranges::all_of(parts, is_plain)) {
    return Invalid(
        "it must be s3://BUCKET or s3://BUCKET/PREFIX, with letters, digits and \"._-\" between "
        "the slashes");
  }
  s3.bucket = parts[0];
  s3.prefix = (std::string(rest) + "/").substr(s3.bucket.size() + 1);
  return OkStatus();
}

StatusOr<std::string> ParseEndpoint(std::string_view url) {
  if (url.ends_with('/')) url.remove_suffix(1);
  if ((url.starts_with("https://") || url.starts_with("http://")) &&
      IsPlain(url.substr(url.find("//") + 2), "._-:[]"))
    return std::string(url);
  return Invalid("it must be https://HOST or http://HOST, with a port or none, and no path");
}

StatusOr<std::string> ParseRegion(std::string_view text) {
  if (IsPlain(text, "_-")) return std::string(text);
  return Invalid("{} is not a region, such as eu-central-1", Quoted(text));
}

StatusOr<S3Options::Addressing> ParseAddressing(std::string_view text) {
  if (text == "path") return S3Options::Addressing::kPath;
  if (text == "virtual") return S3Options::Addressing::kVirtualHost;
  return Invalid("{} is neither path nor virtual", Quoted(text));
}

StatusOr<S3Options::Checksum> ParseChecksum(std::string_view text) {
  if (text == "md5") return S3Options::Checksum::kMd5;
  if (text == "crc32") return S3Options::Checksum::kCrc32;
  return Invalid("{} is neither md5 nor crc32", Quoted(text));
}

StatusOr<std::chrono::seconds> ParseTimeout(std::string_view text) {
  TK_ASSIGN_OR_RETURN(const std::chrono::seconds time, ParseDuration(text));
  if (time.count() == 0) return Invalid("it must be at least 1s");
  return time;
}

StatusOr<int> ParseConnections(std::string_view text) {
  const uint64_t count = ParseUnsigned(text).value_or(0);
  if (count < 1 || count > 64) return Invalid("{} is not a number from 1 to 64", Quoted(text));
  return static_cast<int>(count);
}

StatusOr<Path> ParsePath(std::string_view text) { return Path(text); }

}  // namespace

std::vector<Setting> SettingsOf(Places& places) {
  S3Options& s3 = places.s3;
  return {
      {"data", "DIR",
       "The folder for the catalog and the objects, or with --store for temporary files; made if "
       "it is missing",
       Into(places.data, ParsePath)},
      {"catalog", "URL", "Keep the catalog in postgresql://USER@HOST/DATABASE",
       Into(places.postgres_url, ParseCatalog)},
      {"catalog-connections", "COUNT",
       "How many connections to PostgreSQL may record segments at once (default 16)",
       Into(places.segment_connections, ParseConnections)},
      {"store", "URL", "Keep the objects in s3://BUCKET/PREFIX",
       [&s3](std::string_view url) { return ParseStore(url, s3); }},
      {"s3-endpoint", "URL", "Where that bucket is served (default: at Amazon)",
       Into(s3.endpoint, ParseEndpoint)},
      {"s3-region", "REGION", "The bucket's region (default us-east-1)",
       Into(s3.region, ParseRegion)},
      {"s3-addressing", "STYLE", "path or virtual (default: virtual at Amazon, and path elsewhere)",
       Into(s3.addressing, ParseAddressing)},
      {"s3-ca", "FILE", "Trust only these authorities for the endpoint", Into(s3.authorities)},
      {"s3-checksum", "KIND", "md5 (the default), or crc32 for a store that is known to check it",
       Into(s3.checksum, ParseChecksum)},
      {"s3-timeout", "TIME",
       "How long a request may stand still, and a failed one is tried again (default 20s)",
       Into(s3.timeout, ParseTimeout)},
      {"s3-cache", "SIZE", "The most disk space for chunks read from the bucket (default 4GiB)",
       Into(s3.cache_bytes, ParseSize)},
  };
}

Status ApplyAwsVariables(Places& places) {
  S3Options& s3 = places.s3;
  const Setting variables[] = {
      {"default-region", "", "", Into(s3.region, ParseRegion)},
      {"region", "", "", Into(s3.region, ParseRegion)},
      {"endpoint-url", "", "", Into(s3.endpoint, ParseEndpoint)},
      {"endpoint-url-s3", "", "", Into(s3.endpoint, ParseEndpoint)},
      {"ca-bundle", "", "", Into(s3.authorities)},
  };
  return ApplyEnvironment("AWS_", variables);
}

}  // namespace tensorkeep::server
