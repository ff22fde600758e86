// Temporary keys, which are replaced before they expire.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "core/os/os.h"
#include "server/objects/s3/keys/keys.h"

namespace tensorkeep::server {

// Fetches new keys. It must return within a bounded time, and soon after a stop is requested.
using FetchKeys = std::function<StatusOr<S3Keys>(const std::stop_token&)>;

// Fetches keys on first use, and again 15 minutes before they expire, or after half of their life
// if that is later. Fetches run one at a time in the background, so a slow one delays no request
// while the old keys last. Without valid keys, Get waits for a fetch, unless the last one failed:
// then it returns that error at once. Errors begin with `origin`. `os` must outlive the result.
std::unique_ptr<KeySource> RenewKeysWith(Os& os, std::string origin, FetchKeys fetch);

}  // namespace tensorkeep::server
