#include "core/http/http_server.h"

#include <httplib.h>

#include <thread>

#include <absl/strings/ascii.h>

#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/config/address.h"
#include "core/http/connection_threads.h"

namespace tensorkeep {

namespace {

// A client that takes none of a response for this long is cut off.
constexpr time_t kWriteTimeoutSeconds = 60;

int HttpCodeOf(const Status& status) {
  if (absl::IsInvalidArgument(status)) return 400;
  if (absl::IsUnauthenticated(status)) return 401;
  if (absl::IsPermissionDenied(status)) return 403;
  if (absl::IsUnavailable(status)) return 503;
  return absl::IsNotFound(status) ? 404 : 500;
}

// Called for each handshake, so that new certificate files take effect at once.
int LoadCertificates(SSL* connection, void* tls_files) {
  const auto& files = *static_cast<const TlsFiles*>(tls_files);
  if (!files.client_authorities.empty()) {
    X509_STORE* const authorities = X509_STORE_new();
    X509_STORE_load_file(authorities, files.client_authorities.c_str());
    SSL_set0_verify_cert_store(connection, authorities);
  }
  return SSL_use_certificate_chain_file(connection, files.certificate.c_str()) == 1 &&
                 SSL_use_PrivateKey_file(connection, files.key.c_str(), SSL_FILETYPE_PEM) == 1
             ? 1
             : 0;
}

// Older versions of httplib pass the first, and newer ones the second.
[[maybe_unused]] SSL_CTX& AsContext(SSL_CTX& context) { return context; }
[[maybe_unused]] SSL_CTX& AsContext(void* context) { return *static_cast<SSL_CTX*>(context); }

std::unique_ptr<httplib::Server> NewLibraryServer(TlsFiles& tls) {
  if (!tls.in_use()) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>([&](auto&& given) {
    SSL_CTX& context = AsContext(given);
    SSL_CTX_set_min_proto_version(&context, TLS1_2_VERSION);
    SSL_CTX_set_cert_cb(&context, LoadCertificates, &tls);
    // Disable session resumption, since a resumed session would outlive a change of certificate
    // authority.
    SSL_CTX_set_options(&context, SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(&context, SSL_SESS_CACHE_OFF);
    if (!tls.client_authorities.empty())
      SSL_CTX_set_verify(&context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    return true;
  });
}

class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  // The result of enqueue: void in older versions of httplib, and whether the task was accepted in
  // newer ones.
  using Taken = decltype(std::declval<httplib::TaskQueue>().enqueue({}));

  explicit ThreadPerConnection(ConnectionThreads& threads) : threads_(threads) {}

  Taken enqueue(std::function<void()> task) override {
    threads_.Run(std::move(task));
    return static_cast<Taken>(true);
  }
  void shutdown() override { threads_.Finish(); }

 private:
  ConnectionThreads& threads_;
};

// Narrows the response to the one range that was asked for, if any, and returns where that begins.
// httplib gives an absent end of a range as -1.
uint64_t SelectRange(const httplib::Ranges& ranges, HttpResponse& response) {
  response.headers["Accept-Ranges"] = "bytes";
  if (ranges.size() != 1) return 0;
  const auto [first, last] = ranges[0];
  const uint64_t size = response.file_size;
  const uint64_t begin = first >= 0 ? first : SaturatingSub(size, std::max<ssize_t>(last, 0));
  const uint64_t end =
      first >= 0 && last >= 0 ? std::min(size, static_cast<uint64_t>(last) + 1) : size;
  const bool is_met = begin < end;
  response.status = is_met ? 206 : 416;
  response.headers["Content-Range"] = is_met ? fmt::format("bytes {}-{}/{}", begin, end - 1, size)
                                             : fmt::format("bytes */{}", size);
  response.file_size = SaturatingSub(end, begin);
  return begin;
}

class LibraryServer final : public HttpServer {
 public:
  LibraryServer(HttpOptions options, Handler handler)
      : options_(std::move(options)),
        handler_(std::move(handler)),
        http_(NewLibraryServer(options_.tls)) {
    http_->set_default_headers({options_.headers.begin(), options_.headers.end()});
    // Disable keep-alive, since each connection holds one of a limited number of threads.
    http_->set_keep_alive_max_count(1);
    http_->set_tcp_nodelay(true);
    http_->set_write_timeout(kWriteTimeoutSeconds);
    // httplib's default options would let a second server share the port silently.
    http_->set_socket_options([this](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
      listener_ = socket;
    });
    // This handler runs before any body is read.
    http_->set_pre_routing_handler(
        [this](const httplib::Request& request, httplib::Response& response) {
          Answer(request, response);
          return httplib::Server::HandlerResponse::Handled;
        });
  }

  ~LibraryServer() override { http_->stop(); }

  Status Listen() {
    const std::string& address = options_.listen;
    const std::string written_host = address.substr(0, address.rfind(':'));
    const std::string host = written_host.starts_with('[')
                                 ? written_host.substr(1, written_host.size() - 2)
                                 : written_host;
    auto port =
        static_cast<int>(ParseUnsigned(address.substr(written_host.size() + 1)).value_or(0));
    if (port == 0) {
      port = http_->bind_to_any_port(host);
    } else if (!http_->bind_to_port(host, port)) {
      port = -1;
    }
    if (port < 0) {
      return Error(
          StatusCode::kFailedPrecondition,
          "cannot serve HTTP on {}: the port is in use, or the address is not this machine's",
          address);
    }
    url_ = fmt::format("http{}://{}:{}", options_.tls.in_use() ? "s" : "", written_host, port);
    // httplib's own backlog is 5, so most of a burst of clients would have to connect again.
    listen(listener_, SOMAXCONN);
    threads_ = std::make_unique<ConnectionThreads>(port, options_.most_connections);
    http_->new_task_queue = [this] { return new ThreadPerConnection(*threads_); };
    thread_ = std::jthread([this] { http_->listen_after_bind(); });
    // Wait until the server runs, since httplib ignores a stop before then.
    while (!http_->is_running()) std::this_thread::yield();
    return OkStatus();
  }

  const std::string& url() const override { return url_; }

 private:
  HttpResponse CallHandler(const httplib::Request& request) const {
    if (request.method != "GET" && request.method != "HEAD")
      return {.status = 405,
              .body = "this server answers only GET and HEAD\n",
              .headers = {{"Allow", "GET, HEAD"}}};
    return handler_({request.path,
                     [&](const char* name) { return request.get_header_value(name); },
                     [&](const char* name) { return request.get_param_value(name); },
                     {request.remote_addr, request.remote_port},
                     {request.local_addr, request.local_port}});
  }

  void Answer(const httplib::Request& request, httplib::Response& out) const {
    // Take the ranges from httplib, which would apply them to errors too, and does not check them.
    httplib::Ranges ranges = std::exchange(const_cast<httplib::Request&>(request).ranges, {});
    const std::shared_ptr<void> spared = threads_->Spare(request.remote_port);
    HttpResponse response = CallHandler(request);
    if (const auto tag = response.headers.find("ETag");
        tag != response.headers.end() && request.has_header("If-Range") &&
        request.get_header_value("If-Range") != tag->second)
      ranges.clear();
    const uint64_t begin = response.send_file ? SelectRange(ranges, response) : 0;

    out.status = response.status;
    for (const auto& [name, value] : response.headers) out.set_header(name, Printable(value));
    if (response.file_size == 0) return out.set_content(response.body, response.media_type);
    out.set_content_provider(response.file_size, response.media_type,
                             [begin, spared, send = std::move(response.send_file)](
                                 size_t offset, size_t size, httplib::DataSink& sink) {
                               const auto write = [&](Bytes bytes) {
                                 return sink.write(AsText(bytes).data(), bytes.size())
                                            ? OkStatus()
                                            : Error(StatusCode::kCancelled, "the client has gone");
                               };
                               return send(begin + offset, size, write).ok();
                             });
  }

  HttpOptions options_;
  const Handler handler_;
  std::unique_ptr<ConnectionThreads> threads_;
  const std::unique_ptr<httplib::Server> http_;
  socket_t listener_ = INVALID_SOCKET;
  std::string url_;
  std::jthread thread_;
};

}  // namespace

Status HttpRequest::CheckIsFromOwnUser() const {
  TK_RETURN_IF_ERROR(CheckIsOwnUser(client, server));
  std::string host = header("Host");
  if (host.ends_with(']') || host.find(':') == std::string::npos) host += ":80";
  if (IsLoopback(host)) return OkStatus();
  return Error(StatusCode::kPermissionDenied,
               "without tokens, this server answers only to localhost");
}

HttpResponse HttpResponse::OfError(const Status& error) {
  HttpResponse response = {.status = HttpCodeOf(error), .body = Printable(MessageOf(error)) + "\n"};
  if (absl::IsUnauthenticated(error)) response.headers["WWW-Authenticate"] = "Bearer";
  return response;
}

StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(HttpOptions options, Handler handler) {
  TK_RETURN_IF_ERROR(CheckAddress(options.listen));
  auto server = std::make_unique<LibraryServer>(std::move(options), std::move(handler));
  TK_RETURN_IF_ERROR(server->Listen());
  return std::unique_ptr<HttpServer>(std::move(server));
}

std::string EncodeUrlPath(std::string_view path) {
  std::string encoded;
  for (const unsigned char byte : path) {
    const bool is_plain =
        absl::ascii_isalnum(byte) ||
        std::string_view("/-._~").find(static_cast<char>(byte)) != std::string_view::npos;
    encoded += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

}  // namespace tensorkeep
