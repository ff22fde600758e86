#include "server/web/web_server.h"

#include <httplib.h>

#include <thread>

#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/config/address.h"
#include "server/access/local_peer.h"
#include "server/web/api.h"
#include "server/web/connection_threads.h"
#include "server/web/page_files.h"

namespace tensorkeep::server {
namespace {

constexpr char kPlainText[] = "text/plain; charset=utf-8";

int HttpCodeOf(const Status& status) {
  if (absl::IsInvalidArgument(status)) return 400;
  if (absl::IsUnauthenticated(status)) return 401;
  if (absl::IsPermissionDenied(status)) return 403;
  if (absl::IsUnavailable(status)) return 503;
  return absl::IsNotFound(status) ? 404 : 500;
}

void Respond(const StatusOr<std::string>& body, const char* type, httplib::Response& response) {
  if (body.ok()) {
    response.set_content(*body, type);
    return;
  }
  response.status = HttpCodeOf(body.status());
  if (absl::IsUnauthenticated(body.status())) response.set_header("WWW-Authenticate", "Bearer");
  response.set_content(Printable(MessageOf(body.status())) + "\n", kPlainText);
}

const char* MediaTypeOf(std::string_view file) {
  if (file.ends_with(".html")) return "text/html; charset=utf-8";
  return file.ends_with(".css") ? "text/css" : "text/javascript; charset=utf-8";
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

std::unique_ptr<httplib::Server> NewHttpServer(TlsFiles& tls) {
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

  explicit ThreadPerConnection(int port) : threads_(port) {}

  Taken enqueue(std::function<void()> task) override {
    threads_.Run(std::move(task));
    return static_cast<Taken>(true);
  }
  void shutdown() override { threads_.Finish(); }

 private:
  ConnectionThreads threads_;
};

class HttpServer final : public WebServer {
 public:
  explicit HttpServer(WebOptions options)
      : options_(std::move(options)), http_(NewHttpServer(options_.tls)) {
    http_->set_default_headers({
        {"Content-Security-Policy",
         "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"},
        {"X-Content-Type-Options", "nosniff"},
        {"Cache-Control", "no-store"},
    });
    // Disable keep-alive, since each connection holds one of a limited number of threads.
    http_->set_keep_alive_max_count(1);
    http_->set_tcp_nodelay(true);
    // httplib's default options would let a second server share the port silently.
    http_->set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    http_->set_pre_routing_handler(
        [this](const httplib::Request& request, httplib::Response& response) {
          return Refuse(request, response) ? httplib::Server::HandlerResponse::Handled
                                           : httplib::Server::HandlerResponse::Unhandled;
        });
  }

  ~HttpServer() override { http_->stop(); }

  void AddOpenRoutes() {
    for (auto& [name, text] : PageFiles()) {
      http_->Get(name == "index.html" ? "/" : "/" + name,
                 [type = MediaTypeOf(name), body = std::move(text)](const auto&, auto& response) {
                   response.set_content(body, type);
                 });
    }
    http_->Get("/healthz",
               [](const auto&, auto& response) { response.set_content("ok\n", kPlainText); });
    http_->Get("/readyz", [this](const auto&, auto& response) {
      const bool ready = options_.is_ready();
      response.status = ready ? 200 : 503;
      response.set_content(ready ? "ready\n" : "not ready; the log says why\n", kPlainText);
    });
  }

  using Answer = std::function<StatusOr<std::string>(const Caller&, const httplib::Request&)>;

  void AddRoute(const std::string& path, const char* type, Answer answer) {
    http_->Get(path, [this, type, answer = std::move(answer)](const httplib::Request& request,
                                                              auto& response) {
      const StatusOr<Caller> caller =
          options_.authenticate(request.get_header_value("Authorization"));
      Respond(caller.ok() ? answer(*caller, request) : caller.status(), type, response);
    });
  }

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
    http_->new_task_queue = [port] { return new ThreadPerConnection(port); };
    thread_ = std::jthread([this] { http_->listen_after_bind(); });
    // Wait until the server runs, since httplib ignores a stop before then.
    while (!http_->is_running()) std::this_thread::yield();
    return OkStatus();
  }

  const std::string& url() const override { return url_; }

 private:
  // Responds with an error and returns true if the request is not allowed. Runs before any body is
  // read.
  bool Refuse(const httplib::Request& request, httplib::Response& response) const {
    std::string host = request.get_header_value("Host");
    if (host.ends_with(']') || host.find(':') == std::string::npos) host += ":80";
    const Status admitted = options_.own_user_only
                                ? CheckIsOwnUser({request.remote_addr, request.remote_port},
                                                 {request.local_addr, request.local_port})
                                : OkStatus();
    if (!admitted.ok()) {
      Respond(admitted, kPlainText, response);
    } else if (request.method != "GET" && request.method != "HEAD") {
      response.status = 405;
      response.set_content("this server only reads\n", kPlainText);
    } else if (options_.own_user_only && !IsLoopback(host)) {
      response.status = 403;
      response.set_content("without tokens, this server answers only to localhost\n", kPlainText);
    }
    return !response.body.empty();
  }

  WebOptions options_;
  const std::unique_ptr<httplib::Server> http_;
  std::string url_;
  std::jthread thread_;
};

}  // namespace

StatusOr<std::unique_ptr<WebServer>> WebServer::Start(WebOptions options, Store& store,
                                                      Metrics& metrics) {
  TK_RETURN_IF_ERROR(CheckAddress(options.listen));
  const std::function<bool()> is_ready = options.is_ready;
  auto server = std::make_unique<HttpServer>(std::move(options));
  server->AddOpenRoutes();
  server->AddRoute(
      "/metrics", "text/plain; version=0.0.4",
      [&metrics, is_ready](const Caller& caller, const httplib::Request&) -> StatusOr<std::string> {
        TK_RETURN_IF_ERROR(caller.Require(v1::RIGHT_READ, kEveryProject));
        return metrics.Scrape(is_ready());
      });
  for (const auto& [path, route] : ApiRoutes()) {
    server->AddRoute(
        path, "application/json",
        [&store, answer = route](const Caller& caller,
                                 const httplib::Request& request) -> StatusOr<std::string> {
          TK_RETURN_IF_ERROR(store.journal().CheckCurrent());
          return answer(
              {store, caller, [&](const char* name) { return request.get_param_value(name); }});
        });
  }
  TK_RETURN_IF_ERROR(server->Listen());
  return std::unique_ptr<WebServer>(std::move(server));
}

}  // namespace tensorkeep::server
