// Disk space that is held in reserve for the catalog and the journal. A read must record a lease
// and a deletion must write a record, so without a reserve a full store could be neither read nor
// emptied.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/os/os.h"

namespace tensorkeep {

inline constexpr std::string_view kBallastFile = "ballast";

// A file that holds the reserve. Its methods are best-effort and report no errors. Not thread-safe,
// but several Ballast objects may share a file.
class Ballast {
 public:
  Ballast(Os& os, Path path) : os_(os), path_(std::move(path)) {}

  // Grows the file to about the size of the database, if the disk has that much to spare. No
  // transaction's log is much larger than the database.
  void Refill(uint64_t database_bytes);

  // Frees a small part of the reserve, since whatever filled the disk could consume a large one.
  // Returns false if no space could be freed.
  bool Shed();

 private:
  // Returns the file's size, or nullopt if it cannot be opened.
  std::optional<uint64_t> Size();

  Os& os_;
  const Path path_;
  std::unique_ptr<File> file_;
};

}  // namespace tensorkeep
