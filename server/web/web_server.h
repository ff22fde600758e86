// Serving the page, the metrics and the probes over HTTP. Nothing here changes the store.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/access/caller.h"
#include "server/access/tls_files.h"
#include "server/web/metrics.h"

namespace tensorkeep::server {

struct WebOptions {
  // HOST:PORT. Port 0 takes any that is free.
  std::string listen;
  TlsFiles tls;
  // Set for a server that asks for no token. It then answers only its own Unix user and root. It
  // also requires a loopback Host header, since otherwise any web site could read it through that
  // user's browser.
  bool own_user_only = false;
  std::function<StatusOr<Caller>(std::string_view authorization)> authenticate;
  std::function<bool()> is_ready;
};

// Serves until it is destroyed.
class WebServer {
 public:
  static StatusOr<std::unique_ptr<WebServer>> Start(WebOptions options, Store& store,
                                                    Metrics& metrics);

  virtual ~WebServer() = default;

  // Returns the server's URL, with the port that was actually bound.
  virtual const std::string& url() const = 0;
};

}  // namespace tensorkeep::server
