// All that an operator can set.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/config/setting.h"
#include "server/app/storage.h"
#include "server/checkpoints/state/store.h"
#include "server/rpc/grpc/rpc_server.h"

namespace tensorkeep::server {

struct Config {
  // Applies the file, then the environment, then the flags; each overrides those before it. `flags`
  // is keyed by the settings' names. `file` may be empty.
  static StatusOr<Config> Load(const std::string& file,
                               const std::map<std::string, std::string>& flags);

  // Returns all settings. They point into this object, which must outlive them.
  std::vector<Setting> Describe();

  // Refuses to serve beyond loopback without TLS and tokens, unless `insecure` is set.
  Status CheckExposure() const;

  bool admits_own_user_only() const { return admin_token_sha256.empty() && !insecure; }

  Places places;
  Settings store;
  RpcOptions rpc;
  // The address at which to serve the page and the metrics. Empty turns them off.
  std::string http;
  // If set, every call needs a token.
  std::string admin_token_sha256;
  bool insecure = false;
  std::string log_level = "info";
  std::string log_format = "text";
};

}  // namespace tensorkeep::server
