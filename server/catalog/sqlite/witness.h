// Telling the current catalog from an old copy of it, an empty one, or another store's.
//
// Serving any of those could delete what users mean to keep. An old copy, for example, has their
// retention policies but lacks their later tags. So each commit is also recorded in a witness file
// beside the catalog.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/os/os.h"

namespace tensorkeep::server {

struct Lineage {
  std::string id;  // Chosen at random when the catalog is created.
  uint64_t commits;
};

class Witness {
 public:
  // Returns DATA_LOSS if the file names another catalog, or a later commit. A missing or unreadable
  // record passes.
  static StatusOr<Witness> Open(Os& os, const Path& path, const Lineage& catalog);

  // Records a commit, which must already be durable. The write is not synced and may fail, so the
  // witness can lag behind the catalog but never lead it.
  void Note(const Lineage& catalog);

 private:
  explicit Witness(std::unique_ptr<File> file) : file_(std::move(file)) {}

  std::unique_ptr<File> file_;
};

}  // namespace tensorkeep::server
