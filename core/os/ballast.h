// Disk space that is held back for the catalog and the journal. Reading takes a lease and deleting
// takes a record, so without it a full disk could be neither read nor emptied.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/os/os.h"

namespace tensorkeep {

inline constexpr std::string_view kBallastFile = "ballast";

// Does what it can, and reports no errors. For one thread at a time, though several
// Ballasts may share a file.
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
  // Empty if the file cannot be opened.
  std::optional<uint64_t> Size();

  Os& os_;
  const Path path_;
  std::unique_ptr<File> file_;
};

}  // namespace tensorkeep
