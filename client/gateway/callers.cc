#include "client/gateway/callers.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "core/base/secret.h"

namespace tensorkeep {

namespace {

// HF_ENDPOINT covers a whole process, so tokens for the real Hub arrive too. They go no further.
bool IsForTheRealHub(std::string_view token) {
  return token.starts_with("hf_") &&
         !(token.starts_with(kSecretPrefix) && IsHashOfSecret(token.substr(kSecretPrefix.size())));
}

std::string TokenOf(const HttpRequest& request) {
  constexpr char kScheme[] = "Bearer ";
  const std::string header = request.header("Authorization");
  if (!absl::StartsWithIgnoreCase(header, kScheme)) return "";
  std::string token = header.substr(sizeof(kScheme) - 1);
  absl::StripAsciiWhitespace(&token);
  return IsForTheRealHub(token) ? "" : token;
}

}  // namespace

StatusOr<std::shared_ptr<const GatewayCaller>> GatewayCallers::Admit(const HttpRequest& request) {
  using Shared = std::shared_ptr<const GatewayCaller>;
  const std::string token = TokenOf(request);
  const std::string key = HashOfSecret(token);
  TK_ASSIGN_OR_RETURN(Shared caller, by_token_.Get(key, [&]() -> StatusOr<Shared> {
    ClientOptions options = server_;
    Credentials credentials = options.credentials.value_or(Credentials());
    credentials.token = token;
    options.credentials = std::move(credentials);
    ClientOptions hasty = options;
    hasty.retry_for = std::min(options.retry_for, options.connect_for);
    return std::make_shared<const GatewayCaller>(
        GatewayCaller{key, Client(hasty).Until(stop_), Client(options).Until(stop_)});
  }));
  // Ask each time: the token may have been revoked, or the server restarted without tokens.
  const StatusOr<bool> needs_tokens = caller->for_lookups.Supports(kTokensFeature);
  if (absl::IsUnauthenticated(needs_tokens.status())) {
    by_token_.Forget(key);
    if (token.empty())
      return Error(StatusCode::kUnauthenticated,
                   "the server needs one of its own tokens; set HF_TOKEN");
  }
  TK_RETURN_IF_ERROR(needs_tokens.status());
  // Such a server takes the gateway's user for the caller.
  if (!*needs_tokens && !admits_anyone_) TK_RETURN_IF_ERROR(request.CheckIsFromOwnUser());
  return caller;
}

}  // namespace tensorkeep
