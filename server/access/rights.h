// What each call needs of its caller.
#pragma once

#include "core/wire/stream.h"
#include "server/access/caller.h"

namespace tensorkeep::server {

// Stands between a call's stream and its handler, which so needs to know nothing of rights. The
// first request is checked before the handler sees it, and what belongs to projects that the caller
// may not read is taken out of lists. An id from such a project gets the answer of one that never
// existed.
class Guard final : public wire::Stream {
 public:
  // All must outlive it.
  Guard(Store& store, AccessCache& cache, const Caller& caller, wire::Stream& stream)
      : store_(store), cache_(cache), caller_(caller), stream_(stream) {}

  Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override;
  StatusOr<bool> Receive(google::protobuf::Message& message, wire::Payload* payload) override;

 private:
  Store& store_;
  AccessCache& cache_;
  const Caller& caller_;
  wire::Stream& stream_;
  bool checked_ = false;
};

}  // namespace tensorkeep::server
