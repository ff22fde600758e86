// The files in which objects are gathered before they are put.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/os/os.h"

namespace tensorkeep::server {

// Keeps files without names, as many as were ever in use at once. Writing over one that is still in
// the page cache takes half the time of filling a new one. Errors are UNAVAILABLE: this server's
// disk is not the store, and another's may have room. Safe to use from several threads.
class Spools {
 public:
  // `os` must outlive it.
  Spools(Os& os, Path folder) : os_(os), folder_(std::move(folder)) {}

  // Returns a file for an object of up to `max_size` bytes.
  StatusOr<std::unique_ptr<File>> Take(uint64_t max_size);
  void GiveBack(std::unique_ptr<File> file, uint64_t size);

  // Returns the outcome of a write to such a file as a caller should see it, and remembers a lack
  // of room.
  Status NoteWrite(const Status& status, uint64_t max_size);

  // As ObjectStore::CheckRoomToWrite.
  Status CheckRoom();

 private:
  Status TryRoomFor(uint64_t size);

  Os& os_;
  const Path folder_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<File>> idle_;
  // Set while the spool counts as full.
  std::optional<uint64_t> needed_bytes_;
};

}  // namespace tensorkeep::server
