#include "server/access/caller.h"

#include <algorithm>

#include <absl/strings/match.h>

#include "core/base/secret.h"
#include "core/base/text.h"
#include "server/catalog/tables/tokens.h"

namespace tensorkeep::server {

Caller Caller::Administrator(std::string name) {
  Caller caller = {std::move(name)};
  v1::Grant& grant = *caller.grants.Add();
  grant.set_project(std::string(kEveryProject));
  grant.set_right(v1::RIGHT_ADMIN);
  return caller;
}

bool Caller::May(v1::Right right, std::string_view project) const {
  return std::ranges::any_of(grants, [&](const v1::Grant& grant) {
    return grant.right() >= right &&
           (grant.project() == project || grant.project() == kEveryProject);
  });
}

Status Caller::Require(v1::Right right, std::string_view project) const {
  if (May(right, project)) return OkStatus();
  constexpr std::string_view kVerbs[] = {"", "read", "write to", "administer"};
  return Error(StatusCode::kPermissionDenied,
               "{} may not {} {}; ask its administrator for the right", name, kVerbs[right],
               project == kEveryProject ? "the whole store" : "project " + Quoted(project));
}

StatusOr<Caller> Authenticate(Store& store, AccessCache& cache, std::string_view admin_token_sha256,
                              std::string_view authorization) {
  constexpr char kScheme[] = "Bearer ";
  if (admin_token_sha256.empty()) {
    Caller anyone = Caller::Administrator("anyone");
    anyone.has_token = false;
    return anyone;
  }
  if (!absl::StartsWithIgnoreCase(std::string(authorization), kScheme))
    return Error(StatusCode::kUnauthenticated, "the server needs a token; set TENSORKEEP_TOKEN");

  // Only hashes are compared, so the comparison's timing reveals nothing about a secret.
  const std::string hash = HashOfSecret(authorization.substr(sizeof(kScheme) - 1));
  if (hash == admin_token_sha256) return Caller::Administrator("the administrator");
  // Use only a current catalog. One that has gone back in time still has revoked tokens, and lacks
  // new ones.
  const auto look_up = [&]() -> StatusOr<std::optional<v1::TokenInfo>> {
    std::optional<v1::TokenInfo> found;
    TK_RETURN_IF_ERROR(store.journal().ReadIfCurrent(
        [&](Transaction& tx) { found = FindTokenBySecret(tx, hash); }));
    return found;
  };
  TK_ASSIGN_OR_RETURN(const std::optional<v1::TokenInfo> token, cache.tokens.Get(hash, look_up));
  if (!token || cache.revocations.All().contains(token->id()))
    return Error(StatusCode::kUnauthenticated, "the token is not known here, or has been revoked");
  return Caller{fmt::format("token {} ({})", token->id(), Quoted(token->label())), token->grants()};
}

}  // namespace tensorkeep::server
