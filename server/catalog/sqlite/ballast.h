// Disk space that is held back for the catalog. Reading takes a lease and deleting takes a
// transaction, so without it a full disk could be neither read nor emptied.
#pragma once

#include <cstdint>
#include <memory>

#include "core/os/os.h"

namespace tensorkeep::server {

// Does what it can, and reports no errors. For one thread at a time.
class Ballast {
 public:
  Ballast(Os& os, Path path) : os_(os), path_(std::move(path)) {}

  // Grows to the size of the database, which no transaction's log much exceeds, if the disk has
  // that to spare.
  void Refill(uint64_t database_bytes);

  // Gives a little back to the disk: a lot could be taken by whatever filled it. False if there is
  // none left.
  bool Shed();

 private:
  bool Open();

  Os& os_;
  const Path path_;
  std::unique_ptr<File> file_;
  uint64_t size_ = 0;
};

}  // namespace tensorkeep::server
