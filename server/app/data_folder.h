// The folder of a single-machine store.
#pragma once

#include <memory>
#include <optional>

#include "core/os/os.h"
#include "server/catalog/catalog.h"
#include "server/checkpoints/rebuild.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

struct DataFolder {
  // Creates a store in a folder that is missing or empty. Refuses one that holds something else, is
  // in a newer format, or is in use; and, with DATA_LOSS, one whose catalog is not its current one.
  // `os` must outlive the result.
  static StatusOr<DataFolder> Open(Os& os, const Path& path);

  std::unique_ptr<File> lock;
  std::unique_ptr<Catalog> catalog;
  std::unique_ptr<ObjectStore> objects;
};

struct Rebuilt {
  Survey survey;
  // Holds the old catalog's files, and `leftovers.txt`.
  Path kept_in;
};

// Replaces the catalog with one that is made from the objects, and deletes nothing. Without
// `force`, it leaves a sound and current catalog alone, and returns nothing. If it is cut off, run
// it again.
StatusOr<std::optional<Rebuilt>> RebuildCatalog(Os& os, const Path& path, bool force);

}  // namespace tensorkeep::server
