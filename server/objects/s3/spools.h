// The temporary files in which objects are buffered before they are sent to S3.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/os/os.h"

namespace tensorkeep::server {

// A pool of unnamed files, as many as were ever in use at once. Overwriting one that is still in
// the page cache takes half as long as filling a new one. Errors are UNAVAILABLE, because this
// server's disk is not the store and another server may have space. Safe to use from several
// threads.
class Spools {
 public:
  // `os` must outlive this object.
  Spools(Os& os, Path folder) : os_(os), folder_(std::move(folder)) {}

  // Returns a file for an object of up to `max_size` bytes.
  StatusOr<std::unique_ptr<File>> Take(uint64_t max_size);
  void GiveBack(std::unique_ptr<File> file, uint64_t size);

  // Translates the result of a write to a spool file for the caller, and remembers if the disk was
  // full.
  Status NoteWrite(const Status& status, uint64_t max_size);

  // Implements ObjectStore::CheckRoomToWrite.
  Status CheckRoom();

 private:
  Status TryRoomFor(uint64_t size);

  Os& os_;
  const Path folder_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<File>> idle_;
  // The free space that CheckRoom waits for. Set only while the spool counts as full.
  std::optional<uint64_t> needed_bytes_;
};

}  // namespace tensorkeep::server
