// Serving the page, the metrics and the probes over HTTP. Nothing here changes the store.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/http/http_server.h"
#include "server/access/caller.h"
#include "server/web/metrics.h"

namespace tensorkeep::server {

struct WebOptions {
  // HOST:PORT. Port 0 takes any that is free.
  std::string listen;
  TlsFiles tls;
  // Set for a server that asks for no token. See HttpRequest::CheckIsFromOwnUser.
  bool own_user_only = false;
  std::function<StatusOr<Caller>(std::string_view authorization)> authenticate;
  std::function<bool()> is_ready;
};

StatusOr<std::unique_ptr<HttpServer>> StartWebServer(WebOptions options, Store& store,
                                                     Metrics& metrics);

}  // namespace tensorkeep::server
