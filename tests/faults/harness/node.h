// A server and a client with no gRPC between them and no background jobs, so that all runs on the
// test's own threads.
#pragma once

#include <memory>

#include "client/lib/client.h"
#include "server/app/storage.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep {

inline const Path kStorePath = "/store";

struct Node {
  static StatusOr<std::unique_ptr<Node>> Start(Os& os, const Path& path = kStorePath,
                                               const server::Settings& settings = {});

  Node(server::Storage opened, const server::Settings& settings);

  const server::Storage storage;
  server::Store store;
  const Client client;
};

}  // namespace tensorkeep
