// The catalog's answers that the rules of access need for every call.
#pragma once

#include <chrono>
#include <string>

#include "server/access/pending_revocations.h"
#include "server/access/ttl_cache.h"
#include "tensorkeep/v1/access.pb.h"

namespace tensorkeep::server {

// Safe to use from several threads.
struct AccessCache {
  PendingRevocations revocations;
  // By the hash of a secret, its token.
  TtlCache<v1::TokenInfo> tokens{std::chrono::seconds(1)};
  // By the id of an upload or a checkpoint, its project.
  TtlCache<std::string> projects{std::chrono::hours(1)};
};

}  // namespace tensorkeep::server
