// A client's real transport, which counts its calls and the data that they carry.
#pragma once

#include <map>
#include <mutex>

#include "client/lib/client.h"
#include "client/lib/rpc/transport.h"
#include "tests/support/testing.h"

namespace tensorkeep {

class CountingTransport final : public Transport {
 public:
  struct Count {
    uint64_t calls = 0;
    // The size of the `data` fields, in both directions.
    uint64_t bytes = 0;
    // The size of all other fields.
    uint64_t metadata_bytes = 0;
  };

  explicit CountingTransport(const std::string& server)
      : real_(Must(Transport::Create(server, 4))) {}

  // Returns the count for a method such as "Read" since it was last taken.
  Count Take(const std::string& method) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(counts_[method], {});
  }

  Status Call(const google::protobuf::Descriptor& request, const CallOptions& options,
              absl::FunctionRef<Status(wire::Stream&)> body) override {
    Count own;
    Status status = real_->Call(request, options, [&](wire::Stream& stream) {
      CountingStream counting(stream, own);
      return body(counting);
    });
    const std::scoped_lock lock(mutex_);
    Count& count = counts_[wire::MethodName(request)];
    ++count.calls;
    count.bytes += own.bytes;
    count.metadata_bytes += own.metadata_bytes;
    return status;
  }

 private:
  class CountingStream final : public wire::Stream {
   public:
    CountingStream(wire::Stream& stream, Count& count) : stream_(stream), count_(count) {}

    Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override {
      Add(message, payload);
      return stream_.Send(message, payload);
    }

    StatusOr<bool> Receive(google::protobuf::Message& message, wire::Payload* payload) override {
      TK_ASSIGN_OR_RETURN(const bool received, stream_.Receive(message, payload));
      if (received) Add(message, payload);
      return received;
    }

   private:
    void Add(const google::protobuf::Message& message, const wire::Payload* payload) {
      count_.bytes += payload != nullptr ? payload->size() : 0;
      count_.metadata_bytes += message.ByteSizeLong();
    }

    wire::Stream& stream_;
    Count& count_;
  };

  const std::unique_ptr<Transport> real_;
  std::mutex mutex_;
  std::map<std::string, Count> counts_;
};

// Makes `client` a new one for the server. The result lives as long as that client.
inline CountingTransport& CountCallsOf(Client& client, const std::string& server,
                                       TransportChoice choice = TransportChoice::kAuto) {
  auto owned = std::make_unique<CountingTransport>(server);
  CountingTransport& transport = *owned;
  client = Client({.server = server, .transport = choice}, std::move(owned));
  return transport;
}

}  // namespace tensorkeep
