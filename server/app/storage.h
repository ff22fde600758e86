// A catalog and the objects that it describes, wherever the settings put them.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/os/os.h"
#include "server/catalog/catalog.h"
#include "server/checkpoints/offline/rebuild.h"
#include "server/objects/object_store.h"
#include "server/objects/s3/options.h"

namespace tensorkeep::server {

struct Places {
  // Holds whichever of the two is not elsewhere.
  Path data;
  // Empty for the embedded catalog.
  std::string postgres_url;
  // Counts if it names a bucket.
  S3Options s3;
  // Of local objects.
  bool direct_reads = false;

  bool has_local_catalog() const { return postgres_url.empty(); }
  bool has_local_objects() const { return s3.bucket.empty(); }
  // For messages. Without the catalog's URL, which may hold a password.
  std::string Describe() const;
};

// `os` must outlive it.
struct Storage {
  // Makes a new store where there is none. Refuses a catalog and objects that do not belong
  // together: with DATA_LOSS if the catalog is not the objects' current one.
  static StatusOr<Storage> Open(Os& os, const Places& places);

  // The same, but the objects may have checkpoints that the catalog still lacks.
  static StatusOr<Storage> OpenToFill(Os& os, const Places& places);

  std::unique_ptr<File> lock;
  std::unique_ptr<Catalog> catalog;
  std::unique_ptr<ObjectStore> objects;
  // Other servers may be using the catalog.
  bool shared = false;
};

struct Rebuilt {
  Survey survey;
  // Holds `leftovers.txt`, and the files of an old embedded catalog.
  Path kept_in;
};

// Makes a catalog from the objects, and deletes no checkpoint's. An embedded one is replaced; a
// database must be empty. Without `force`, it leaves a sound and current catalog alone, and returns
// nothing. If it is cut off, run it again.
StatusOr<std::optional<Rebuilt>> RebuildCatalog(Os& os, const Places& places, bool force);

}  // namespace tensorkeep::server
