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

// Refuses a catalog or a store that has another partner: with DATA_LOSS where the store's catalog
// may be lost. A pair that lives in one folder needs no more than this.
Status CheckPairing(Catalog& catalog, ObjectStore& objects);

// Also pairs them, if both are new. Servers may do so at the same time.
Status Pair(Catalog& catalog, ObjectStore& objects);

// Frees both of any partner, so that the catalog can replace a lost one.
Status Unpair(Catalog& catalog, ObjectStore& objects);

}  // namespace tensorkeep::server
