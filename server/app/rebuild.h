// Rebuilding a store's catalog from its objects and its journal.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/app/storage.h"
#include "server/catalog/tables/checkpoints.h"
#include "server/checkpoints/offline/reconcile.h"

namespace tensorkeep::server {

enum class RebuildMode : uint8_t {
  // Leaves a sound and current catalog alone, and refuses a store that another catalog owns.
  kIfNeeded,
  // Takes the store from any other catalog, and replaces an embedded one even if it is sound.
  kForce,
  // Takes the store, and keeps what an embedded catalog has, if that can be opened.
  kAdopt,
};

struct Rebuilt {
  Reconciled reconciled;
  // All checkpoints that the catalog now has, committed or in the trash.
  std::vector<CheckpointRow> checkpoints;
  // The objects that no checkpoint accounts for, such as those of saves that were in flight.
  uint64_t leftover_count = 0;
  uint64_t leftover_bytes = 0;
  // The folder that holds `leftovers.txt`, if there are leftovers, and the files of a replaced
  // embedded catalog.
  Path kept_in;
  bool replaced_catalog = false;
};

// Deletes no checkpoint's objects. Returns nothing if no rebuild was needed. If it is interrupted,
// run it again.
StatusOr<std::optional<Rebuilt>> RebuildCatalog(Os& os, const Places& places, RebuildMode mode);

}  // namespace tensorkeep::server
