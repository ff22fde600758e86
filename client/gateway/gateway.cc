#include "client/gateway/gateway.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "client/gateway/download.h"
#include "client/gateway/hub_json.h"
#include "client/lib/rpc/config.h"
#include "client/lib/rpc/transport.h"
#include "core/config/address.h"
#include "core/manifest/name.h"

namespace tensorkeep {

namespace {

struct HubRoute {
  enum class Kind : uint8_t { kFile, kInfo, kTree, kRefs };

  Kind kind;
  std::string run;
  std::string revision;
  std::string path;
};

// Knows /NS/NAME/resolve/REV/PATH and /api/models/NS/NAME, which may be followed by /revision/REV,
// /tree/REV[/PATH], /refs or /auth-check.
StatusOr<HubRoute> ParseRoute(const std::string& url_path) {
  using enum HubRoute::Kind;
  std::vector<std::string> parts = absl::StrSplit(url_path, '/', absl::SkipEmpty());
  const bool is_api = parts.size() >= 4 && parts[0] == "api" && parts[1] == "models";
  if (is_api) parts.erase(parts.begin(), parts.begin() + 2);
  const size_t count = parts.size();
  parts.resize(std::max<size_t>(count, 4));
  const auto route = [&](HubRoute::Kind kind) -> StatusOr<HubRoute> {
    const StatusOr<Name> name = ParseRunName(parts[0] + "/" + parts[1]);
    if (!name.ok()) return NotFound("{}", MessageOf(name.status()));
    return HubRoute{kind, name->RunName(), count > 3 ? parts[3] : "main",
                    absl::StrJoin(parts.begin() + 4, parts.end(), "/")};
  };
  if (!is_api && count > 4 && parts[2] == "resolve") return route(kFile);
  if (is_api && (count == 2 || (count == 4 && parts[2] == "revision"))) return route(kInfo);
  if (is_api && count >= 4 && parts[2] == "tree") return route(kTree);
  if (is_api && count == 3 && parts[2] == "refs") return route(kRefs);
  if (is_api && count == 3 && parts[2] == "auth-check") return route(kInfo);
  return NotFound(
      "this gateway only lists and serves the files of models, which are named PROJECT/RUN");
}

// `missing` is the Hub's word for what a NOT_FOUND means.
HttpResponse HubError(const Status& error, const char* missing) {
  HttpResponse response = HttpResponse::OfError(error);
  // After a 5xx, clients silently use the copy in their cache. That suits only an outage.
  const bool is_passing = absl::IsCancelled(error) || absl::IsDeadlineExceeded(error);
  if (response.status == 500) response.status = is_passing ? 503 : 422;
  if (absl::IsNotFound(error)) response.headers["X-Error-Code"] = missing;
  response.headers["X-Error-Message"] = MessageOf(error);
  return response;
}

HttpResponse HubJson(std::string json) {
  return {.media_type = "application/json", .body = std::move(json)};
}

// Also reads the client's certificates, so that a mistake in them stops the start.
StatusOr<ClientOptions> WithoutToken(const ClientOptions& given) {
  TK_ASSIGN_OR_RETURN(ClientOptions options, Configured(given));
  Credentials credentials = options.credentials.value_or(Credentials());
  credentials.token.clear();
  credentials.token_file.clear();
  const Status usable = Transport::Create(options.server, 1, credentials).status();
  if (!usable.ok()) return Invalid("{}", MessageOf(usable));
  options.credentials = std::move(credentials);
  return options;
}

class Gateway {
 public:
  explicit Gateway(const GatewayOptions& options)
      : callers_(options.server, options.insecure, options.stop),
        repositories_(options.variant, options.log, options.stop),
        log_(options.log) {}

  HttpResponse Answer(const HttpRequest& request) {
    if (request.path == "/healthz") return {.body = "ok\n"};
    const StatusOr<HubRoute> route = ParseRoute(request.path);
    // An unknown call of the API says nothing about a repository.
    if (!route.ok())
      return HubError(route.status(), request.path.starts_with("/api/") ? "" : "RepoNotFound");
    const auto caller = callers_.Admit(request);
    if (!caller.ok()) return HubError(caller.status(), "RepoNotFound");
    const Client& client = (*caller)->for_lookups;
    if (route->kind == HubRoute::Kind::kRefs) {
      const StatusOr<std::string> refs = RefsJson(client, repositories_, route->run);
      return refs.ok() ? HubJson(*refs) : HubError(refs.status(), "RepoNotFound");
    }

    const auto snapshot = repositories_.Open(**caller, route->run, route->revision);
    if (!snapshot.ok()) {
      const auto latest = absl::IsNotFound(snapshot.status()) ? client.List(route->run + "@latest")
                                                              : snapshot.status();
      return HubError(snapshot.status(),
                      latest.ok() && !latest->empty() ? "RevisionNotFound" : "RepoNotFound");
    }
    StatusOr<HttpResponse> found = AnswerFrom(request, *route, *caller, *snapshot);
    HttpResponse response =
        found.ok() ? *std::move(found) : HubError(found.status(), "EntryNotFound");
    response.headers["X-Repo-Commit"] = (*snapshot)->commit;
    return response;
  }

 private:
  StatusOr<HttpResponse> AnswerFrom(const HttpRequest& request, const HubRoute& route,
                                    const std::shared_ptr<const GatewayCaller>& caller,
                                    const std::shared_ptr<const Snapshot>& snapshot) {
    if (route.kind == HubRoute::Kind::kInfo) return HubJson(ModelInfoJson(route.run, *snapshot));
    if (route.kind == HubRoute::Kind::kTree) {
      const std::string recursive = request.parameter("recursive");
      TK_ASSIGN_OR_RETURN(std::string tree,
                          TreeJson(*snapshot, route.path,
                                   recursive == "true" || recursive == "True" || recursive == "1"));
      return HubJson(std::move(tree));
    }
    TK_ASSIGN_OR_RETURN(const OutputReader* file, snapshot->folder->Find(route.path));
    HttpResponse response = {.media_type = "application/octet-stream"};
    // A client resumes a download at the URL that it was sent to, so that URL must never move on.
    if (route.revision != snapshot->commit) {
      response.status = 307;
      response.headers["Location"] =
          EncodeUrlPath(fmt::format("/{}/resolve/{}/{}", route.run, snapshot->commit, route.path));
      return response;
    }
    response.headers["ETag"] = fmt::format("\"{}\"", snapshot->TagOf(route.path));
    response.file_size = file->size();
    response.send_file = [this, caller, snapshot, file, path = route.path](
                             uint64_t offset, uint64_t size,
                             absl::FunctionRef<Status(Bytes)> write) {
      Status sent = Download(*file, offset, size, write);
      if (!sent.ok() && !absl::IsCancelled(sent)) {
        repositories_.Forget(*caller, *snapshot);
        log_(fmt::format("cut off {} of {}: {}", path, snapshot->folder->info().name(),
                         MessageOf(sent)));
      }
      return sent;
    };
    return response;
  }

  GatewayCallers callers_;
  Repositories repositories_;
  const std::function<void(const std::string&)> log_;
};

}  // namespace

StatusOr<std::unique_ptr<HttpServer>> StartGateway(GatewayOptions options) {
  constexpr int kMostDownloads = 256;
  TK_RETURN_IF_ERROR(CheckAddress(options.listen));
  TK_RETURN_IF_ERROR(options.tls.CheckIsComplete());
  if (options.tls.in_use()) TK_RETURN_IF_ERROR(options.tls.Check());
  if (!options.insecure && !options.tls.in_use() && !IsLoopback(options.listen)) {
    return Invalid(
        "{} is beyond loopback, and needs TLS (tls-cert, tls-key); or set insecure, on a network "
        "that you trust",
        options.listen);
  }
  TK_ASSIGN_OR_RETURN(options.server, WithoutToken(options.server));
  HttpOptions http = {options.listen, options.tls, kMostDownloads};
  // No stored file may run as a page in a browser, and no proxy may share one.
  http.headers = {{"Content-Security-Policy", "sandbox"},
                  {"X-Content-Type-Options", "nosniff"},
                  {"Cache-Control", "no-store"}};
  return HttpServer::Start(std::move(http),
                           std::bind_front(&Gateway::Answer, std::make_shared<Gateway>(options)));
}

}  // namespace tensorkeep
