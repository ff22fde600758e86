// The keys with which requests are signed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/base/status.h"

namespace tensorkeep::server {

struct S3Keys {
  std::string id;
  std::string secret;
  std::string session_token;  // Empty unless the keys are temporary.
  std::optional<int64_t> expires_unix_ms;
};

// Refuses keys that are incomplete, or that could not stand in an HTTP header.
Status CheckKeys(const S3Keys& keys);

// Checks keys that a helper or a service has issued, and adds their `expiration`, which is a time
// in the form of RFC 3339 or else empty.
StatusOr<S3Keys> IssuedKeys(S3Keys keys, const std::string& expiration);

// Provides the current keys. Errors never contain a secret. Safe to use from several threads.
class KeySource {
 public:
  virtual ~KeySource() = default;

  virtual StatusOr<S3Keys> Get() = 0;

  // Reports that S3 rejected the keys as expired or unknown, so that they may be renewed early.
  virtual void NoteRejected() {}
};

// The keys of all of a server's stores, which fetch and renew them once. If no source was found,
// every request fails with this error.
using SharedKeys = StatusOr<std::shared_ptr<KeySource>>;

}  // namespace tensorkeep::server
