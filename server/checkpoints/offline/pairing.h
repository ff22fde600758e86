// Keeping a catalog to its own store, where the two can be named apart.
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
  // Neither has a partner. That is all that a pair in one folder needs.
  kNone,
  kPaired,
  // The catalog has no partner, and the store has one, which may be lost.
  kStoreIsTaken,
};

// Refuses a catalog that has another store.
StatusOr<Pairing> FindOutPairing(Catalog& catalog, ObjectStore& objects);

// Whether the store has any partner.
StatusOr<bool> HasMarker(ObjectStore& objects);

// Pairs them, if neither has a partner. Servers may do so at the same time.
Status Pair(Catalog& catalog, ObjectStore& objects);

// The same, but an empty catalog may take over the marker of another. Which of the two owns the
// store is the journal's to say.
Status PairWithTaken(Catalog& catalog, ObjectStore& objects);

// Records where a paired catalog's store lies. Unless `by_force`, refuses any other place than the
// one that is recorded.
Status BindToPlace(Catalog& catalog, const std::string& place, bool by_force);

// Whether the catalog has been bound to another place.
bool IsBoundElsewhere(Transaction& tx, const std::string& place);

// For a store that gets a catalog in its own folder.
Status RemoveMarkers(ObjectStore& objects);

}  // namespace tensorkeep::server
