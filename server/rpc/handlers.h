// The service's calls, bound to the rules that answer them.
#pragma once

#include <functional>
#include <vector>

#include "core/wire/stream.h"

namespace tensorkeep::server {

struct Store;

struct Handler {
  // Names the call.
  const google::protobuf::Descriptor* request;
  // The call holds chunk buffers, and so needs a slot in the memory budget.
  bool moves_data;
  std::function<Status(wire::Stream&)> run;
};

// One for each call of CheckpointService. `store` must outlive them.
std::vector<Handler> CheckpointHandlers(Store& store);

}  // namespace tensorkeep::server
