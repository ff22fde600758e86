// The JSON API behind the web page. It changes nothing, and returns only what its caller may read.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "server/access/caller.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

struct ApiRequest {
  Store& store;
  const Caller& caller;
  // Returns a query parameter, or "" if it is absent.
  std::function<std::string(const char*)> parameter;
};

using ApiRoute = StatusOr<std::string> (*)(const ApiRequest&);

// Returns the handler for each URL path.
std::map<std::string, ApiRoute> ApiRoutes();

}  // namespace tensorkeep::server
