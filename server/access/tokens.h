// Creating, listing and revoking tokens. A caller can manage a token only if it administers all of
// the token's projects, so it cannot grant more than it has.
#pragma once

#include "server/access/access_cache.h"
#include "server/access/caller.h"
#include "server/checkpoints/state/reply.h"

namespace tensorkeep::server {

StatusOr<v1::CreateTokenResponse> CreateToken(Store& store, const Caller& caller,
                                              const v1::CreateTokenRequest& request);
Status ListTokens(Store& store, const Caller& caller, Reply<v1::ListTokensResponse> reply);
StatusOr<v1::RevokeTokenResponse> RevokeToken(Store& store, AccessCache& cache,
                                              const Caller& caller,
                                              const v1::RevokeTokenRequest& request);

// Finishes the revocations that the store has not recorded. To be called about once a second.
Status RecordRevocations(Store& store, AccessCache& cache);

}  // namespace tensorkeep::server
