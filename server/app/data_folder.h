// The folder of a single-machine store.
#pragma once

#include <memory>

#include "core/os/os.h"
#include "server/catalog/catalog.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

struct DataFolder {
  // Creates a store in a folder that is missing or empty. Refuses one that holds something else,
  // is in a newer format, or is in use. `os` must outlive the result.
  static StatusOr<DataFolder> Open(Os& os, const Path& path);

  std::unique_ptr<File> lock;
  std::unique_ptr<Catalog> catalog;
  std::unique_ptr<ObjectStore> objects;
};

}  // namespace tensorkeep::server
