// A read-only HTTP server, with TLS and byte ranges. This is the only unit that knows of httplib.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include <absl/functional/function_ref.h>

#include "core/base/bytes.h"
#include "core/http/local_peer.h"
#include "core/http/tls_files.h"

namespace tensorkeep {

// A GET or a HEAD. A header or a parameter that is absent is "".
struct HttpRequest {
  // Returns PERMISSION_DENIED unless the request comes from this process's Unix user or root. It
  // also requires a loopback Host header, since otherwise any web site could send it through that
  // user's browser.
  Status CheckIsFromOwnUser() const;

  // Percent-decoded.
  std::string path;
  std::function<std::string(const char* name)> header;
  std::function<std::string(const char* name)> parameter;
  TcpEnd client;
  TcpEnd server;
};

struct HttpResponse {
  // Passes `size` bytes from `offset` to `write`, in order. An error cuts the connection.
  using Send =
      std::function<Status(uint64_t offset, uint64_t size, absl::FunctionRef<Status(Bytes)> write)>;

  // Returns the error's message as text, with the HTTP status that matches its code.
  static HttpResponse OfError(const Status& error);

  int status = 200;
  std::string media_type = "text/plain; charset=utf-8";
  std::string body;
  std::map<std::string, std::string> headers;
  // If set, takes the place of `body` with a file of `file_size` bytes, or the requested range of
  // it.
  Send send_file;
  uint64_t file_size = 0;
};

struct HttpOptions {
  // HOST:PORT. Port 0 takes any that is free.
  std::string listen;
  TlsFiles tls;
  // Further clients wait their turn.
  int most_connections = 64;
  // Headers for every response.
  std::map<std::string, std::string> headers;
};

// Serves until it is destroyed.
class HttpServer {
 public:
  // Called from many threads at once.
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  static StatusOr<std::unique_ptr<HttpServer>> Start(HttpOptions options, Handler handler);

  virtual ~HttpServer() = default;

  // Returns the server's URL, with the port that was actually bound.
  virtual const std::string& url() const = 0;
};

// Percent-encodes all but slashes, letters, digits and "-._~".
std::string EncodeUrlPath(std::string_view path);

}  // namespace tensorkeep
