#include "server/checkpoints/offline/pairing.h"

#include <algorithm>

#include "server/catalog/tables/objects.h"
#include "server/catalog/tables/pairing.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

Status WrongStore() {
  return Error(StatusCode::kFailedPrecondition,
               "the catalog belongs to another store; check the setting `store`. To move a "
               "folder's store, give `tensorkeep-server migrate` a new catalog and a new store");
}

StatusOr<std::vector<std::string>> ListMarkers(ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(std::vector<std::string> names, objects.List());
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(kMarkerEnding); });
  return names;
}

Status CheckMarker(ObjectStore& objects, const std::string& marker) {
  const Status found = SizeOfObject(objects, marker).status();
  return absl::IsDataLoss(found) ? WrongStore() : found;
}

// Read the catalog after the markers, since a catalog takes its id before any of its markers is
// written.
StatusOr<bool> HasOtherCatalog(Catalog& catalog, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> markers, ListMarkers(objects));
  TK_ASSIGN_OR_RETURN(const std::optional<PairingRow> pairing, catalog.Read(FindPairing));
  return !std::ranges::all_of(markers, [&](const std::string& marker) {
    return pairing && marker.starts_with(pairing->catalog.Hex());
  });
}

// Returns the marker that won.
StatusOr<std::string> ProposeMarker(Catalog& catalog, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(PairingRow mine, catalog.Write([](Transaction& tx) -> StatusOr<PairingRow> {
    if (const std::optional<PairingRow> earlier = FindPairing(tx)) return *earlier;
    // An unpaired catalog with live objects has served its own folder, so this store is not its
    // own.
    if (HasObject(tx, ObjectState::kLive)) return WrongStore();
    PairingRow row = {RandomHash()};
    PutPairing(tx, row);
    return row;
  }));
  if (!mine.marker.empty()) return mine.marker;

  mine.marker = fmt::format("{}-{}{}", mine.catalog.Hex(), RandomHash().Hex(), kMarkerEnding);
  TK_RETURN_IF_ERROR(WriteObject(objects, mine.marker, FormatFileText()));
  TK_ASSIGN_OR_RETURN(std::string winner, catalog.Write([&](Transaction& tx) {
    if (FindPairing(tx).value_or(PairingRow()).marker.empty()) PutPairing(tx, mine);
    return FindPairing(tx).value_or(PairingRow()).marker;
  }));
  if (winner != mine.marker) objects.Delete({&mine.marker, 1}).IgnoreError();
  return winner;
}

StatusOr<std::string> RecordedMarker(Catalog& catalog) {
  return catalog.Read(
      [](Transaction& tx) { return FindPairing(tx).value_or(PairingRow()).marker; });
}

}  // namespace

StatusOr<Pairing> FindOutPairing(Catalog& catalog, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const std::string marker, RecordedMarker(catalog));
  if (marker.empty()) {
    TK_ASSIGN_OR_RETURN(const bool taken, HasOtherCatalog(catalog, objects));
    return taken ? Pairing::kStoreIsTaken : Pairing::kNone;
  }
  TK_RETURN_IF_ERROR(CheckMarker(objects, marker));
  return Pairing::kPaired;
}

StatusOr<bool> HasMarker(ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> markers, ListMarkers(objects));
  return !markers.empty();
}

Status Pair(Catalog& catalog, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const std::string marker, ProposeMarker(catalog, objects));
  return CheckMarker(objects, marker);
}

Status PairWithTaken(Catalog& catalog, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> markers, ListMarkers(objects));
  TK_RETURN_IF_ERROR(catalog.Write([&](Transaction& tx) {
    if (markers.empty() || !FindPairing(tx).value_or(PairingRow()).marker.empty())
      return OkStatus();
    if (HasObject(tx, ObjectState::kLive)) return WrongStore();
    const std::string id = markers[0].substr(0, markers[0].find('-'));
    PutPairing(tx, {Hash::FromHex(id).value_or(Hash()), markers[0]});
    return OkStatus();
  }));
  return Pair(catalog, objects);
}

Status BindToPlace(Catalog& catalog, const std::string& place, bool by_force) {
  return catalog.Write([&](Transaction& tx) {
    PairingRow row = FindPairing(tx).value_or(PairingRow());
    if (IsBoundElsewhere(tx, place) && !by_force) {
      return Damaged(
          "this is a copy of the catalog's own store, {}. A copy needs a copy of the catalog too. "
          "Only if the store has moved here for good, run `tensorkeep-server adopt` with this "
          "server's settings",
          row.store);
    }
    if (std::exchange(row.store, place) != place) PutPairing(tx, row);
    return OkStatus();
  });
}

bool IsBoundElsewhere(Transaction& tx, const std::string& place) {
  const std::string bound = FindPairing(tx).value_or(PairingRow()).store;
  return !bound.empty() && bound != place;
}

Status RemoveMarkers(ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> markers, ListMarkers(objects));
  return objects.Delete(markers);
}

}  // namespace tensorkeep::server
