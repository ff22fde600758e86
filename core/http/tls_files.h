// The files for TLS: the server's certificate and key, and the certificate authorities for clients.
#pragma once

#include <string>

#include "core/base/status.h"

namespace tensorkeep {

// Paths of PEM files.
struct TlsFiles {
  bool in_use() const { return !certificate.empty(); }

  // Checks that no path is given without another that it needs.
  Status CheckIsComplete() const;
  // Checks that the files are usable. gRPC and httplib would start with unusable files, and then
  // fail every handshake silently.
  Status Check() const;

  std::string certificate;
  std::string key;
  // If set, each client needs a certificate signed by one of the certificate authorities in this
  // file.
  std::string client_authorities;
};

}  // namespace tensorkeep
