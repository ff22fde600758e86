// gRPC calls that carry raw buffers. This is the only file that uses gRPC's internal classes.
//
// On the wire, every kind of call is a stream of messages in each direction. So both ends treat all
// calls as that, and byte_buffer.h codes the messages without copying their data. gRPC's public
// interface for raw calls is asynchronous only; the blocking one is what its generated stubs use.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/impl/rpc_method.h>
#include <grpcpp/impl/rpc_service_method.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

namespace tensorkeep::wire {

using RawClientStream = grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;
using RawServerStream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

// The arguments must outlive the result.
inline std::unique_ptr<RawClientStream> StartRawCall(grpc::Channel& channel,
                                                     const std::string& path,
                                                     grpc::ClientContext& context) {
  using Factory = grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>;
  const grpc::internal::RpcMethod method(path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING);
  return std::unique_ptr<RawClientStream>(Factory::Create(&channel, method, &context));
}

class RawService : public grpc::Service {
 public:
  using Handler = std::function<grpc::Status(grpc::ServerContext&, RawServerStream&)>;

  // Call before the service is registered.
  void Add(std::string path, Handler handler) {
    using Adapter =
        grpc::internal::BidiStreamingHandler<RawService, grpc::ByteBuffer, grpc::ByteBuffer>;
    const auto serve = [handler = std::move(handler)](RawService*, grpc::ServerContext* context,
                                                      RawServerStream* stream) {
      return handler(*context, *stream);
    };
    AddMethod(new grpc::internal::RpcServiceMethod(paths_.emplace_back(std::move(path)).c_str(),
                                                   grpc::internal::RpcMethod::BIDI_STREAMING,
                                                   new Adapter(serve, this)));
  }

 private:
  std::list<std::string> paths_;  // gRPC keeps pointers into these.
};

}  // namespace tensorkeep::wire
