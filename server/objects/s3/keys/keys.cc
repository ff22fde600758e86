#include "server/objects/s3/keys/keys.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/time/time.h>

namespace tensorkeep::server {

Status CheckKeys(const S3Keys& keys) {
  for (const auto& [name, value] : {std::pair("access key id", &keys.id),
                                    {"secret access key", &keys.secret},
                                    {"session token", &keys.session_token}}) {
    if (value->empty() && value != &keys.session_token) return Invalid("the {} is missing", name);
    if (!std::ranges::all_of(*value, absl::ascii_isgraph))
      return Invalid("the {} must be one word of ASCII, with nothing after it on its line", name);
  }
  return OkStatus();
}

StatusOr<S3Keys> IssuedKeys(S3Keys keys, const std::string& expiration) {
  TK_RETURN_IF_ERROR(CheckKeys(keys));
  if (expiration.empty()) return keys;
  // A time without a zone is in UTC.
  for (const char* format : {"%Y-%m-%d%ET%H:%M:%E*S%Ez", "%Y-%m-%d%ET%H:%M:%E*S"}) {
    if (absl::Time time; absl::ParseTime(format, expiration, &time, nullptr)) {
      keys.expires_unix_ms = absl::ToUnixMillis(time);
      return keys;
    }
  }
  return Invalid("the Expiration is not a time such as 2030-01-31T12:00:00Z");
}

}  // namespace tensorkeep::server
