// A server and a client with no gRPC between them and no background jobs, so that all runs on the
// test's own threads.
#pragma once

#include <memory>
#include <vector>

#include "client/lib/client.h"
#include "server/app/storage.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep {

inline const Path kStorePath = "/store";

struct Node {
  static StatusOr<std::unique_ptr<Node>> Start(Os& os, const Path& path = kStorePath,
                                               const server::Settings& settings = {});

  // The client's calls go to this server and to `peers` in turn.
  Node(server::Storage opened, const server::Settings& settings,
       std::vector<server::Store*> peers = {});

  const server::Storage storage;
  server::Store store;
  const Client client;
};

}  // namespace tensorkeep
