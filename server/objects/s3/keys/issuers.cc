#include "server/objects/s3/keys/issuers.h"

#include <algorithm>
#include <pugixml.hpp>

#include <absl/strings/ascii.h>
#include <nlohmann/json.hpp>

#include "core/base/stop.h"
#include "core/config/address.h"
#include "core/config/setting.h"
#include "core/config/text_file.h"
#include "server/objects/s3/http.h"
#include "server/objects/s3/keys/subprocess.h"
#include "server/objects/s3/url.h"

namespace tensorkeep::server {
namespace {

// The parser's own errors are not used, because they quote the text, which holds secrets.
StatusOr<nlohmann::json> ParseObject(const std::string& text) {
  nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return Invalid("its answer is not a JSON object");
  return json;
}

StatusOr<S3Keys> KeysInJson(const nlohmann::json& json, const char* token_name) {
  const auto text = [&](const char* name) -> std::string {
    const auto found = json.find(name);
    if (found == json.end() || found->is_null()) return "";
    return found->is_string() ? found->get<std::string>() : " ";  // CheckKeys rejects a space.
  };
  return IssuedKeys({text("AccessKeyId"), text("SecretAccessKey"), text(token_name)},
                    text("Expiration"));
}

// The error omits the path, since a user may have given the token itself in its place.
StatusOr<std::string> ReadToken(const Path& file) {
  StatusOr<std::string> token = ReadTextFile(file);
  if (!token.ok()) return Invalid("the token's file is missing, or cannot be read");
  absl::StripAsciiWhitespace(&*token);
  return token;
}

// Makes up to three attempts while the issuer is unreachable or busy, as the SDKs do. An error has
// only the response's status and code, since its message may quote the token.
StatusOr<std::string> AskIssuer(const IssuerRequest& request, const S3Options& options,
                                const std::stop_token& stop) {
  constexpr int kTries = 3;
  constexpr size_t kLongestCode = 40;
  const auto give_up = std::chrono::steady_clock::now() + options.timeout;
  for (int tries = 1;; ++tries) {
    StatusOr<S3Response> response = SendToIssuer(request, options, give_up, stop);
    if (response.ok() && response->status == 200) return std::move(response->body);
    Status failure = response.status();
    bool may_pass = absl::IsUnavailable(failure);
    if (response.ok()) {
      pugi::xml_document document;
      document.load_buffer(response->body.data(), response->body.size());
      const std::string code = document.child("ErrorResponse").child("Error").child_value("Code");
      const bool is_word = !code.empty() && code.size() <= kLongestCode &&
                           std::ranges::all_of(code, absl::ascii_isalpha);
      failure = Invalid("HTTP {}{}", response->status, is_word ? ", " + code : "");
      may_pass = response->status >= 500 || response->status == 429 || code == "Throttling" ||
                 code == "IDPCommunicationError";
    }
    const std::chrono::milliseconds pause(100 * tries);
    if (!may_pass || tries == kTries || std::chrono::steady_clock::now() + pause >= give_up)
      return failure;
    TK_RETURN_IF_ERROR(SleepFor(pause, stop));
  }
}

}  // namespace

FetchKeys FromProcess(std::string command, const S3Options& options) {
  return [command = std::move(command),
          timeout = options.timeout](const std::stop_token& stop) -> StatusOr<S3Keys> {
    TK_ASSIGN_OR_RETURN(const std::string output, OutputOfCommand(command, timeout, stop));
    TK_ASSIGN_OR_RETURN(nlohmann::json json, ParseObject(output));
    if (json["Version"] != 1) return Invalid("its answer must have \"Version\": 1");
    return KeysInJson(json, "SessionToken");
  };
}

FetchKeys FromWebIdentity(WebIdentity identity, const S3Options& options) {
  const std::string url = Variable(
      "AWS_ENDPOINT_URL_STS", Variable("AWS_ENDPOINT_URL", AmazonEndpoint("sts", options.region)));
  return [identity = std::move(identity), url,
          options](const std::stop_token& stop) -> StatusOr<S3Keys> {
    TK_ASSIGN_OR_RETURN(const std::string token, ReadToken(identity.token_file));
    const std::string form = fmt::format(
        "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn={}&RoleSessionName={}&"
        "WebIdentityToken={}",
        UrlEscape(identity.role_arn), UrlEscape(identity.session_name), UrlEscape(token));
    TK_ASSIGN_OR_RETURN(const std::string answer,
                        AskIssuer({.url = url, .form = form}, options, stop));
    pugi::xml_document document;
    if (!document.load_buffer(answer.data(), answer.size()))
      return Invalid("its answer is not XML");
    const pugi::xml_node keys = document.first_element_by_path(
        "AssumeRoleWithWebIdentityResponse/AssumeRoleWithWebIdentityResult/Credentials");
    return IssuedKeys({keys.child_value("AccessKeyId"), keys.child_value("SecretAccessKey"),
                       keys.child_value("SessionToken")},
                      keys.child_value("Expiration"));
  };
}

std::string ContainerUrl() {
  const std::string path = Variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  if (path.empty()) return Variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
  return fmt::format("http://169.254.170.2{}{}", path.starts_with('/') ? "" : "/", path);
}

Status CheckContainerUrl(const std::string& url) {
  TK_ASSIGN_OR_RETURN(const UrlParts parts, ParseUrl(url));
  if (parts.is_https || IsLoopback(parts.host + ":") || parts.host == "169.254.170.2" ||
      parts.host == "169.254.170.23" || parts.host == "[fd00:ec2::23]")
    return OkStatus();
  return Invalid("without https, the URL may name only loopback, or the agent of ECS or EKS");
}

FetchKeys FromContainer(std::string url, const S3Options& options) {
  return [url = std::move(url), options, file = Variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
          given = Variable("AWS_CONTAINER_AUTHORIZATION_TOKEN")](
             const std::stop_token& stop) -> StatusOr<S3Keys> {
    TK_ASSIGN_OR_RETURN(const std::string token, file.empty() ? given : ReadToken(file));
    if (!std::ranges::all_of(token, absl::ascii_isprint))
      return Invalid("the authorization token must be one line of ASCII");
    TK_ASSIGN_OR_RETURN(
        const std::string answer,
        AskIssuer({.url = url, .authorization = token, .bypass_proxy = true}, options, stop));
    TK_ASSIGN_OR_RETURN(const nlohmann::json json, ParseObject(answer));
    return KeysInJson(json, "Token");
  };
}

}  // namespace tensorkeep::server
