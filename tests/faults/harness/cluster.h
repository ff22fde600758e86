// Three servers that share one folder of objects and a catalog in PostgreSQL, to which each has
// several connections.
#pragma once

#include <functional>
#include <list>

#include "tests/faults/harness/node.h"

namespace tensorkeep {

class Cluster {
 public:
  // Called on a transaction's thread when it has done all but its commit.
  using BeforeCommit = std::function<void(server::Access)>;

  // The catalog's clock follows that of `os`.
  Cluster(Os& os, const Path& folder, server::Settings settings, const BeforeCommit& before_commit);

  std::list<Node>& nodes() { return nodes_; }
  // The node whose client spreads its calls over all three.
  Node& front() { return nodes_.front(); }

 private:
  std::list<Node> nodes_;
};

}  // namespace tensorkeep
