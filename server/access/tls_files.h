// The server's certificate, and those that it asks of clients.
#pragma once

#include <string>

#include "core/base/status.h"

namespace tensorkeep::server {

// Paths of PEM files.
struct TlsFiles {
  bool in_use() const { return !certificate.empty(); }

  // The libraries would start with files that they cannot use, and fail every handshake in silence.
  Status Check() const;

  std::string certificate;
  std::string key;
  // With this, each client needs a certificate that one of its authorities signed.
  std::string client_authorities;
};

}  // namespace tensorkeep::server
