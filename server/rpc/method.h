// One RPC, as the dispatcher sees it.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include <google/protobuf/descriptor.h>

#include "core/wire/stream.h"

namespace tensorkeep::server {

struct Caller;

// A call that moves chunks, or a whole manifest or index, needs a slot in the memory budget. Each
// lane has its own slots, since a client that copies a checkpoint must be able to read while its
// writes hold slots. Light calls need none.
enum class Lane : uint8_t { kLight, kDataIn, kDataOut, kMetadata };

struct Method {
  // A method is named after its request's type.
  const google::protobuf::Descriptor* request;
  Lane lane;
  // Describes the first request for the audit log, or returns nothing if it is not audited.
  std::function<std::optional<std::string>(const google::protobuf::Message&)> audit;
  // Checks the caller's rights, and answers the call.
  std::function<Status(wire::Stream&, const Caller&)> run;
};

}  // namespace tensorkeep::server
