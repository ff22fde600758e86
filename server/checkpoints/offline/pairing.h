// Binding a catalog to its own object store, when the two are configured separately.
//
// One server with a wrong bucket would write segments that no other can read, and report all others
// as damaged. So the store holds a marker, whose name the catalog knows:
//
//   1. The catalog takes a random id.
//   2. Each server that finds it unpaired writes a marker, under that id and a name of its own.
//   3. The first to record its marker in the catalog wins, and the others delete theirs.
//   4. Every server looks for the recorded marker in the store that it was given.
#pragma once

#include "server/catalog/catalog.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

inline constexpr std::string_view kMarkerEnding = ".pairing";

enum class Pairing : uint8_t {
  // The catalog and the store are both unpaired. Those that share one folder need no pairing.
  kNone,
  kPaired,
  // The catalog is unpaired, but the store belongs to another catalog, which may be lost.
  kStoreIsTaken,
};

// Returns how the two are paired, or FAILED_PRECONDITION if the catalog belongs to another store.
StatusOr<Pairing> FindOutPairing(Catalog& catalog, ObjectStore& objects);

// Whether the store is paired with any catalog.
StatusOr<bool> HasMarker(ObjectStore& objects);

// Pairs the catalog with the store, if both are unpaired. Several servers may do so at once.
Status Pair(Catalog& catalog, ObjectStore& objects);

// Like Pair, but an empty catalog may take over another catalog's marker. The journal's claims
// decide which of the two owns the store.
Status PairWithTaken(Catalog& catalog, ObjectStore& objects);

// Records the location of a paired catalog's store. Unless `by_force` is set, refuses a location
// that differs from the recorded one.
Status BindToPlace(Catalog& catalog, const std::string& place, bool by_force);

// Whether the catalog has been bound to another place.
bool IsBoundElsewhere(Transaction& tx, const std::string& place);

// Unpairs a store that is getting a catalog in its own folder.
Status RemoveMarkers(ObjectStore& objects);

}  // namespace tensorkeep::server
