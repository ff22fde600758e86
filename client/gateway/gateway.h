// The gateway serves checkpoints through the read routes of the Hugging Face Hub. It is a client of
// the store like any other, so that no file parser enters the server.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "client/lib/options.h"
#include "client/transfer/options.h"
#include "core/http/http_server.h"

namespace tensorkeep {

struct GatewayOptions {
  std::string listen;
  TlsFiles tls;
  // Allows addresses beyond loopback without TLS, and other users if the server asks for no token.
  bool insecure = false;
  // How to reach the server. Any token in it, or in the configuration, is ignored.
  ClientOptions server;
  // See VirtualFolder::Of.
  OutputOptions variant;
  // Called, from any thread, with the cause of each download that is cut off, and with the notes on
  // each checkpoint that is opened. The Hub's clients show their users neither.
  std::function<void(const std::string&)> log;
  // Cancels the calls to the server. Request it before destroying the gateway.
  std::stop_token stop;
};

StatusOr<std::unique_ptr<HttpServer>> StartGateway(GatewayOptions options);

}  // namespace tensorkeep
