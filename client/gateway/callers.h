// Who is calling the gateway. It has no rights of its own, so each caller gets a client that sends
// that caller's token.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "client/gateway/idle_cache.h"
#include "client/lib/client.h"
#include "core/http/http_server.h"

namespace tensorkeep {

struct GatewayCaller {
  // The hash of the caller's token, under which its open checkpoints are cached.
  std::string key;
  // Gives up soon, since the Hub's clients wait only ten seconds for an answer to begin.
  Client for_lookups;
  // Waits out a restart of the server.
  Client for_downloads;
};

class GatewayCallers {
 public:
  // `server` must have its credentials, without a token. With `admits_anyone`, other Unix
  // users and hosts may read a server that asks for no token.
  GatewayCallers(ClientOptions server, bool admits_anyone, std::stop_token stop)
      : server_(std::move(server)), admits_anyone_(admits_anyone), stop_(std::move(stop)) {}

  StatusOr<std::shared_ptr<const GatewayCaller>> Admit(const HttpRequest& request);

 private:
  const ClientOptions server_;
  const bool admits_anyone_;
  const std::stop_token stop_;
  IdleCache<GatewayCaller> by_token_;
};

}  // namespace tensorkeep
