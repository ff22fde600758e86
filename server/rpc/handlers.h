// The service's calls, bound to the rules that answer them.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/wire/stream.h"

namespace tensorkeep::server {

struct AccessCache;
struct Caller;
class Store;

// A call that moves chunks, or a whole manifest or index, needs a slot in the memory budget. Each
// kind has its own slots, since a copy reads while its writes hold theirs.
enum class DataFlow : uint8_t { kNone, kIn, kOut, kMetadata };

struct Handler {
  // Names the call.
  const google::protobuf::Descriptor* request;
  DataFlow flow;
  std::function<Status(wire::Stream&, const Caller&)> run;
};

// One for each call of CheckpointService, with its caller's rights checked. The arguments must
// outlive them.
std::vector<Handler> CheckpointHandlers(Store& store, AccessCache& cache);

}  // namespace tensorkeep::server
