// Saves on the server's own host: the data passes through shared memory instead of a socket.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "client/lib/rpc/connection.h"
#include "core/os/shared_memory.h"

namespace tensorkeep {

// Holds the shared memory of one save, a few MiB for each of its threads. Safe to use from several
// threads.
class SharedWriter {
 public:
  // `connection` must outlive the writer.
  explicit SharedWriter(Connection& connection) : connection_(connection) {}

  // Stores one segment. `body` sends WriteRequests with up to 1 MiB of data each, as it would to a
  // Write call, and runs once for each attempt. Returns false if the shortcut is not available, and
  // the caller must use Write.
  StatusOr<bool> Write(Connection::Body body, const std::stop_token& stop);

 private:
  // Returns null if no memory can be created.
  std::unique_ptr<SharedMemory> TakeMemory();

  Connection& connection_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<SharedMemory>> idle_;
};

}  // namespace tensorkeep
