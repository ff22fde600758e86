// Telling the current catalog from an old copy of it, an empty one, or another store's.
//
// Any of those could delete what users mean to keep: an old copy, for one, has their retention
// policies and lacks their later tags. So each commit is also noted in a file beside the catalog.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/os/os.h"

namespace tensorkeep::server {

struct Lineage {
  std::string id;  // Random, from the catalog's creation.
  uint64_t commits;
};

class Witness {
 public:
  // DATA_LOSS if the file tells of another catalog, or of a later commit. One that is missing or
  // illegible tells of nothing.
  static StatusOr<Witness> Open(Os& os, const Path& path, const Lineage& catalog);

  // Call once the commit is durable. The note is not synced and may fail, so it can lag but never
  // lead.
  void Note(const Lineage& catalog);

 private:
  explicit Witness(std::unique_ptr<File> file) : file_(std::move(file)) {}

  std::unique_ptr<File> file_;
};

}  // namespace tensorkeep::server
