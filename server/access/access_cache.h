// Caches the catalog lookups that access checks need on every call.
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
  // Maps the hash of a secret to its token.
  TtlCache<v1::TokenInfo> tokens{std::chrono::seconds(1)};
  // Maps the id of an upload or a checkpoint to its project.
  TtlCache<std::string> projects{std::chrono::hours(1)};
};

}  // namespace tensorkeep::server
