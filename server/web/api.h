// The JSON that the page asks for. It changes nothing, and has only what its caller may read.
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
  // A parameter of the query. Empty if it is absent.
  std::function<std::string(const char*)> parameter;
};

using ApiRoute = StatusOr<std::string> (*)(const ApiRequest&);

// By path.
std::map<std::string, ApiRoute> ApiRoutes();

}  // namespace tensorkeep::server
