#include "server/access/tokens.h"

#include <algorithm>
#include <set>

#include "core/base/limits.h"
#include "core/base/secret.h"
#include "core/manifest/name.h"
#include "server/catalog/tables/tokens.h"

namespace tensorkeep::server {
namespace {

bool Manages(const Caller& caller, const v1::TokenInfo& token) {
  return std::ranges::all_of(token.grants(), [&](const v1::Grant& grant) {
    return caller.May(v1::RIGHT_ADMIN, grant.project());
  });
}

Status CheckNewToken(const Caller& caller, const v1::CreateTokenRequest& request) {
  if (request.grants().empty() || std::cmp_greater(request.grants_size(), kMaxLabels))
    return Invalid("a token needs from 1 to {} grants", kMaxLabels);
  std::set<std::string_view> projects;
  for (const v1::Grant& grant : request.grants()) {
    if (grant.project() != kEveryProject) TK_RETURN_IF_ERROR(CheckProject(grant.project()));
    TK_RETURN_IF_ERROR(caller.Require(v1::RIGHT_ADMIN, grant.project()));
    if (!v1::Right_IsValid(grant.right()) || grant.right() == v1::RIGHT_UNSPECIFIED)
      return Invalid("the grant for {} names no right", grant.project());
    if (!projects.insert(grant.project()).second)
      return Invalid("{} has two grants; each right includes the lesser ones", grant.project());
  }
  TK_RETURN_IF_ERROR(CheckLabel("label", request.label()));
  if (!IsHashOfSecret(request.secret_sha256()))
    return Invalid("the secret's hash must be 64 lower-case hex digits");
  return OkStatus();
}

}  // namespace

StatusOr<v1::CreateTokenResponse> CreateToken(Store& store, const Caller& caller,
                                              const v1::CreateTokenRequest& request) {
  TK_RETURN_IF_ERROR(CheckNewToken(caller, request));
  return store.journal().Write([&](Transaction& tx) -> StatusOr<v1::CreateTokenResponse> {
    v1::CreateTokenResponse response;
    v1::TokenInfo& token = *response.mutable_token();
    if (const std::optional<v1::TokenInfo> earlier =
            FindTokenBySecret(tx, request.secret_sha256())) {
      if (earlier->label() != request.label() || !Manages(caller, *earlier))
        return Error(StatusCode::kAlreadyExists, "that secret is taken; choose one at random");
      token = *earlier;
      return response;
    }
    token.set_id(RandomHash().Hex().substr(0, 16));
    token.set_label(request.label());
    *token.mutable_grants() = request.grants();
    token.set_created_unix_ms(tx.now_ms());
    InsertToken(tx, token, request.secret_sha256());
    return response;
  });
}

Status ListTokens(Store& store, const Caller& caller, Reply<v1::ListTokensResponse> reply) {
  TK_ASSIGN_OR_RETURN(const std::vector<v1::TokenInfo> tokens, store.catalog().Read(ListAllTokens));
  for (const v1::TokenInfo& token : tokens) {
    v1::ListTokensResponse response;
    *response.mutable_token() = token;
    if (Manages(caller, token)) TK_RETURN_IF_ERROR(reply(response));
  }
  return OkStatus();
}

StatusOr<v1::RevokeTokenResponse> RevokeToken(Store& store, AccessCache& cache,
                                              const Caller& caller,
                                              const v1::RevokeTokenRequest& request) {
  v1::RevokeTokenResponse response;
  const StatusOr<Revision> revoked =
      store.catalog().Write([&](Transaction& tx) -> StatusOr<Revision> {
        const std::optional<v1::TokenInfo> token = FindToken(tx, request.id());
        // The error omits the id, since people give the secret in its place by mistake.
        if (!token || !Manages(caller, *token))
          return NotFound("you manage no token with that id; `tensorkeep tokens` lists them");
        RemoveToken(tx, token->id());
        *response.mutable_token() = *token;
        return Journal::RevisionOf(tx);
      });
  // Clear the cache even after an error, since the transaction may still have committed.
  cache.tokens.ForgetAll();
  TK_RETURN_IF_ERROR(revoked.status());

  cache.revocations.Add(request.id());
  const Status recorded = store.journal().Acknowledge(*revoked);
  if (recorded.ok()) {
    cache.revocations.Remove(request.id());
    return response;
  }
  // The error must not be UNAVAILABLE: a client would retry, and be told that there is no such
  // token.
  return Error(
      StatusCode::kDeadlineExceeded,
      "the token is revoked here, but the store has not recorded that yet ({}); this server "
      "keeps trying, so look at `tensorkeep tokens` once it is ready",
      MessageOf(recorded));
}

Status RecordRevocations(Store& store, AccessCache& cache) {
  for (const std::string& id : cache.revocations.All()) {
    TK_RETURN_IF_ERROR(store.journal().Write([&](Transaction& tx) {
      if (FindToken(tx, id)) RemoveToken(tx, id);
      return OkStatus();
    }));
    cache.tokens.ForgetAll();
    cache.revocations.Remove(id);
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
