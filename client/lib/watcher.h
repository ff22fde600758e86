// Following a run: each new checkpoint, in the order of their commits.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "core/base/status.h"
#include "tensorkeep/v1/watch.pb.h"

namespace tensorkeep {

class Connection;

struct WatchOptions {
  // The cursor of the last checkpoint that an earlier watcher finished with. If it is empty, the
  // watch starts now or, with `existing`, at the oldest checkpoint that the run has.
  std::string after;
  bool existing = false;
};

// While this object lives, the server holds the checkpoint that Next returned last. It keeps the
// later ones from retention too, unless a save needs their room. For one thread.
class Watcher {
 public:
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  // Releases the last checkpoint, and waits for the next. The response has it, and says which were
  // missed before it. Returns nullopt if none is committed within `timeout`. Safe to call again
  // after any error.
  StatusOr<std::optional<v1::WatchResponse>> Next(
      std::optional<std::chrono::milliseconds> timeout = std::nullopt,
      const std::stop_token& stop = {});

 private:
  friend class Client;

  Watcher(std::shared_ptr<Connection> connection, const std::string& run,
          const WatchOptions& options);

  // Makes one call, and leaves its checkpoint, if any, in `ready_`.
  Status Poll(const std::stop_token& stop);

  const std::shared_ptr<Connection> connection_;
  v1::WatchRequest request_;
  std::optional<v1::WatchResponse> ready_;
  std::string lease_id_;
  std::jthread lease_keeper_;
};

}  // namespace tensorkeep
