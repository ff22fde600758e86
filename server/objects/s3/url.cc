#include "server/objects/s3/url.h"

#include <curl/curl.h>

#include <map>
#include <memory>

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

namespace tensorkeep::server {

StatusOr<UrlParts> ParseUrl(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  const bool is_url = curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
  const auto part = [&](CURLUPart which) -> std::string {
    char* text = nullptr;
    if (curl_url_get(parsed.get(), which, &text, 0) != CURLUE_OK) return "";
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return text;
  };
  const std::string scheme = is_url ? part(CURLUPART_SCHEME) : "";
  if (scheme != "http" && scheme != "https")
    return Invalid("the URL must have the form https://HOST/PATH or http://HOST/PATH");
  const std::string host = part(CURLUPART_HOST);
  const std::string port = part(CURLUPART_PORT);
  return UrlParts{.is_https = scheme == "https",
                  .host = host,
                  .before_query = fmt::format("{}://{}{}{}{}", scheme, host,
                                              port.empty() ? "" : ":", port, part(CURLUPART_PATH)),
                  .query = part(CURLUPART_QUERY)};
}

std::string UrlEscape(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.c_str(), static_cast<int>(text.size())), curl_free);
  return escaped.get();
}

std::string AmazonEndpoint(std::string_view service, const std::string& region) {
  return fmt::format("https://{}.{}.amazonaws.com{}", service, region,
                     region.starts_with("cn-") ? ".cn" : "");
}

StatusOr<std::string> RedirectedUrl(const std::string& from, const std::string& location) {
  TK_ASSIGN_OR_RETURN(const UrlParts before, ParseUrl(from));
  const StatusOr<UrlParts> after = ParseUrl(location);
  if (!after.ok()) return Error(StatusCode::kInternal, "it redirects to no http or https URL");
  if (before.is_https && !after->is_https)
    return Error(StatusCode::kInternal, "it redirects from https to http, which is not followed");
  std::map<std::string, std::string> parameters;
  for (const std::string* query : {&before.query, &after->query}) {
    for (const absl::string_view each : absl::StrSplit(*query, '&', absl::SkipEmpty())) {
      std::pair<std::string, std::string> parameter = absl::StrSplit(each, absl::MaxSplits('=', 1));
      parameters.insert(std::move(parameter));
    }
  }
  return after->before_query + (parameters.empty() ? "" : "?") +
         absl::StrJoin(parameters, "&", absl::PairFormatter("="));
}

}  // namespace tensorkeep::server
