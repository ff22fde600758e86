#include "tests/bench/programs/wire.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::bench {

server::Method DiscardingMethod() {
  return {v1::WriteRequest::descriptor(), server::Lane::kLight,
          [](const google::protobuf::Message&) { return std::nullopt; },
          [](wire::Stream& stream, const server::Caller&) -> Status {
            v1::WriteRequest request;
            while (true) {
              wire::Payload data;
              TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(request, &data));
              if (!received) return stream.Send(v1::WriteResponse());
            }
          }};
}

Status SendOverWire(Transport& transport, Bytes bytes, int streams) {
  return ParallelFor(streams, streams, {}, [&](size_t number, const std::stop_token&) {
    return transport.Call(
        *v1::WriteRequest::descriptor(), {.bulk = true}, [&](wire::Stream& stream) -> Status {
          for (uint64_t at = number * kMiB; at < bytes.size(); at += streams * kMiB) {
            const wire::Payload data = {{bytes.subspan(at, std::min(kMiB, bytes.size() - at))}};
            TK_RETURN_IF_ERROR(stream.Send(v1::WriteRequest(), &data));
          }
          return OkStatus();
        });
  });
}

}  // namespace tensorkeep::bench
