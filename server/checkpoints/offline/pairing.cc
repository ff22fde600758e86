#include "server/checkpoints/offline/pairing.h"

#include <algorithm>

#include "server/catalog/object_tables.h"
#include "server/catalog/pairing_table.h"
#include "server/segments/format.h"

namespace tensorkeep::server {
namespace {

Status WrongStore() {
  return Error(StatusCode::kFailedPrecondition,
               "the catalog belongs to another store; check the setting `store`, or move the "
               "checkpoints with `tensorkeep-server migrate`");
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

// The catalog is asked last, since it takes its id before any marker is written.
Status CheckNoOtherCatalog(Catalog& catalog, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> markers, ListMarkers(objects));
  TK_ASSIGN_OR_RETURN(const std::optional<PairingRow> pairing, catalog.Read(FindPairing));
  const auto is_ours = [&](const std::string& marker) {
    return pairing && marker.starts_with(pairing->catalog.Hex());
  };
  return std::ranges::all_of(markers, is_ours) ? OkStatus()
                                               : Damaged("the store belongs to another catalog");
}

// Returns the marker that won.
StatusOr<std::string> ProposeMarker(Catalog& catalog, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(PairingRow mine, catalog.Write([](Transaction& tx) -> StatusOr<PairingRow> {
    if (const std::optional<PairingRow> earlier = FindPairing(tx)) return *earlier;
    // It has served a folder of its own.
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

Status CheckPairing(Catalog& catalog, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const std::string marker, RecordedMarker(catalog));
  return marker.empty() ? CheckNoOtherCatalog(catalog, objects) : CheckMarker(objects, marker);
}

Status Pair(Catalog& catalog, ObjectStore& objects) {
  TK_RETURN_IF_ERROR(CheckPairing(catalog, objects));
  TK_ASSIGN_OR_RETURN(const std::string marker, ProposeMarker(catalog, objects));
  return CheckMarker(objects, marker);
}

Status Unpair(Catalog& catalog, ObjectStore& objects) {
  TK_RETURN_IF_ERROR(catalog.Write(RemovePairing));
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> markers, ListMarkers(objects));
  return objects.Delete(markers);
}

}  // namespace tensorkeep::server
