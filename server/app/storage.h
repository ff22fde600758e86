// A catalog and the objects that it describes, wherever the settings put them.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/os/os.h"
#include "server/catalog/catalog.h"
#include "server/journal/journal.h"
#include "server/objects/object_store.h"
#include "server/objects/s3/options.h"

namespace tensorkeep::server {

struct Places {
  // The data folder, which holds the catalog and the objects unless they are configured elsewhere.
  Path data;
  // Empty for the embedded catalog.
  std::string postgres_url;
  // Used only if it names a bucket.
  S3Options s3;
  // See DiskOptions.
  std::optional<bool> direct_reads;
  // How many connections to PostgreSQL may record segments at once.
  int segment_connections = Catalog::kDefaultAppenders;

  bool has_local_catalog() const { return postgres_url.empty(); }
  bool has_local_objects() const { return s3.bucket.empty(); }
  bool are_apart() const { return !has_local_catalog() || !has_local_objects(); }
  // Describes the places for messages. Omits the catalog's URL, which may hold a password.
  std::string Describe() const;
};

// An open catalog, object store and journal. `os` must outlive them.
struct Storage {
  // Opens the store, creating it if there is none. Refuses a catalog and objects that do not belong
  // together. The error is DATA_LOSS if the catalog does not own them, or is out of date in a way
  // that StartUp cannot repair.
  static StatusOr<Storage> Open(Os& os, const Places& places);

  // Like Open, but the objects may have checkpoints that the catalog still lacks.
  static StatusOr<Storage> OpenToFill(Os& os, const Places& places);

  // The separate steps of Open, for a rebuild. OpenObjects leaves the catalog and the journal null.
  static StatusOr<Storage> OpenObjects(Os& os, const Places& places);
  Status OpenCatalog(Os& os, const Places& places);
  void CloseCatalog();
  // Whether another catalog than that of `places` owns the store. Needs an open catalog, unless
  // that is embedded.
  StatusOr<bool> BelongsToAnother(Os& os, const Places& places) const;
  // DATA_LOSS unless the open catalog has all that the store has.
  Status CheckIsCurrent() const;

  std::unique_ptr<File> lock;
  std::unique_ptr<ObjectStore> objects;
  std::unique_ptr<ObjectStore> journal_folder;
  std::unique_ptr<Catalog> catalog;
  std::unique_ptr<Journal> journal;
  // Other servers may be using the catalog.
  bool shared = false;
};

// Returns a description of the object store's location, which tells it from a copy.
StatusOr<std::string> PlaceOfObjects(Os& os, const Places& places);

// The error for a catalog that does not own its store.
Status StoreBelongsToAnother();

}  // namespace tensorkeep::server
