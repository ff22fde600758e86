// A whole server: a store, its calls and its background jobs.
#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "server/app/data_folder.h"
#include "server/checkpoints/store.h"
#include "server/rpc/rpc_server.h"

namespace tensorkeep::server {

// Serves until it is destroyed.
class Server {
 public:
  static StatusOr<std::unique_ptr<Server>> Start(DataFolder folder, const Settings& settings,
                                                 const RpcOptions& options);

  const std::string& address() const { return rpc_->address(); }
  Store& store() { return store_; }

 private:
  Server(DataFolder folder, const Settings& settings);

  // Each is used by those below it.
  const DataFolder folder_;
  Store store_;
  std::unique_ptr<RpcServer> rpc_;
  std::vector<std::jthread> jobs_;
};

// For a program's `main`. gRPC allocates a buffer for every read from a socket, and by default
// glibc hands that memory back to the kernel and faults it in again, which is slower than the wire.
void KeepFreedMemory();

}  // namespace tensorkeep::server
