#include "server/web/web_server.h"

#include "server/web/api.h"
#include "server/web/page_files.h"

namespace tensorkeep::server {

namespace {

const char* MediaTypeOf(std::string_view file) {
  if (file.ends_with(".html")) return "text/html; charset=utf-8";
  return file.ends_with(".css") ? "text/css" : "text/javascript; charset=utf-8";
}

class WebRoutes {
 public:
  WebRoutes(WebOptions options, Store& store, Metrics& metrics)
      : options_(std::move(options)), store_(store), metrics_(metrics) {
    for (auto& [name, text] : PageFiles())
      fixed_[name == "index.html" ? "/" : "/" + name] = {.media_type = MediaTypeOf(name),
                                                         .body = std::move(text)};
    fixed_["/healthz"] = {.body = "ok\n"};
  }

  HttpResponse operator()(const HttpRequest& request) const {
    StatusOr<HttpResponse> response = Answer(request);
    return response.ok() ? *std::move(response) : HttpResponse::OfError(response.status());
  }

 private:
  StatusOr<HttpResponse> Answer(const HttpRequest& request) const {
    if (options_.own_user_only) TK_RETURN_IF_ERROR(request.CheckIsFromOwnUser());
    if (const auto fixed = fixed_.find(request.path); fixed != fixed_.end()) return fixed->second;
    if (request.path == "/readyz") {
      return options_.is_ready()
                 ? HttpResponse{.body = "ready\n"}
                 : HttpResponse{.status = 503, .body = "not ready; the log says why\n"};
    }
    if (request.path == "/metrics") {
      TK_ASSIGN_OR_RETURN(const Caller caller, CallerOf(request));
      TK_RETURN_IF_ERROR(caller.Require(v1::RIGHT_READ, kEveryProject));
      return WithType(metrics_.Scrape(options_.is_ready()), "text/plain; version=0.0.4");
    }
    for (const auto& [path, route] : ApiRoutes()) {
      if (request.path != path) continue;
      TK_ASSIGN_OR_RETURN(const Caller caller, CallerOf(request));
      TK_RETURN_IF_ERROR(store_.journal().CheckCurrent());
      return WithType(route({store_, caller, request.parameter}), "application/json");
    }
    return NotFound("there is no such page");
  }

  StatusOr<Caller> CallerOf(const HttpRequest& request) const {
    return options_.authenticate(request.header("Authorization"));
  }

  static StatusOr<HttpResponse> WithType(StatusOr<std::string> body, const char* media_type) {
    TK_RETURN_IF_ERROR(body.status());
    return HttpResponse{.media_type = media_type, .body = *std::move(body)};
  }

  WebOptions options_;
  Store& store_;
  Metrics& metrics_;
  std::map<std::string, HttpResponse> fixed_;
};

}  // namespace

StatusOr<std::unique_ptr<HttpServer>> StartWebServer(WebOptions options, Store& store,
                                                     Metrics& metrics) {
  HttpOptions http = {.listen = options.listen, .tls = options.tls};
  http.headers = {
      {"Content-Security-Policy",
       "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"},
      {"X-Content-Type-Options", "nosniff"},
      {"Cache-Control", "no-store"},
  };
  return HttpServer::Start(std::move(http), WebRoutes(std::move(options), store, metrics));
}

}  // namespace tensorkeep::server
