#include "server/app/rebuild.h"

#include <algorithm>

#include "core/base/text.h"
#include "server/app/data_folder.h"
#include "server/catalog/schema.h"
#include "server/checkpoints/offline/pairing.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

// Opens the catalog. If it is an embedded one that is unusable, leaves it closed and returns
// DATA_LOSS.
Status OpenIfSound(Os& os, const Places& places, Storage& storage) {
  TK_RETURN_IF_ERROR(storage.OpenCatalog(os, places));
  if (storage.shared) return OkStatus();
  Status sound = storage.catalog->Read([](Transaction& tx) {
    const bool is_sound = tx.First<std::string>("PRAGMA integrity_check(1)") == "ok";
    return is_sound ? OkStatus() : Damaged("the catalog is malformed");
  });
  if (!sound.ok()) storage.CloseCatalog();
  return sound;
}

// Whether the catalog is closed, out of date or unpaired. Returns an error if the store belongs to
// another catalog.
StatusOr<bool> IsRebuildNeeded(Os& os, const Places& places, const Storage& storage) {
  TK_ASSIGN_OR_RETURN(const bool is_anothers, storage.BelongsToAnother(os, places));
  if (is_anothers) return StoreBelongsToAnother();
  if (!storage.catalog) return true;
  TK_ASSIGN_OR_RETURN(const Pairing pairing, FindOutPairing(*storage.catalog, *storage.objects));
  const Status current = storage.CheckIsCurrent();
  if (!absl::IsDataLoss(current)) TK_RETURN_IF_ERROR(current);
  return !current.ok() || pairing == Pairing::kStoreIsTaken;
}

Status NoteLeftovers(Os& os, const Places& places, Store& store, Rebuilt& rebuilt) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListLeftovers(store));
  if (names.empty()) return OkStatus();
  const std::string where = places.has_local_objects()
                                ? fmt::format("{}/", kObjectsFolder)
                                : fmt::format("s3://{}/{}", places.s3.bucket, places.s3.prefix);
  std::string lines;
  for (const std::string& name : names) {
    lines += where + Printable(name) + "\n";
    ++rebuilt.leftover_count;
    rebuilt.leftover_bytes += SizeOfObject(store.objects(), name).value_or(0);
  }
  TK_RETURN_IF_ERROR(MakeDirectories(os, rebuilt.kept_in));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> file,
                      os.Open(rebuilt.kept_in / "leftovers.txt", OpenMode::kOpenOrCreate));
  TK_RETURN_IF_ERROR(file->WriteAt(0, AsBytes(lines)));
  return file->Sync();
}

std::vector<CheckpointRow> ListKept(Transaction& tx) {
  std::vector<CheckpointRow> rows = ListInState(tx, CheckpointState::kCommitted);
  std::ranges::move(ListInState(tx, CheckpointState::kTrashed), std::back_inserter(rows));
  std::ranges::sort(rows, {}, [](const CheckpointRow& row) {
    return std::tie(row.project, row.run, row.sequence);
  });
  return rows;
}

}  // namespace

StatusOr<std::optional<Rebuilt>> RebuildCatalog(Os& os, const Places& places, RebuildMode mode) {
  if (places.has_local_objects())
    TK_RETURN_IF_ERROR(
        Annotate(os.Stat(places.data / kObjectsFolder).status(), "this is not a store"));
  TK_ASSIGN_OR_RETURN(Storage storage, Storage::OpenObjects(os, places));
  if (storage.shared || mode != RebuildMode::kForce) {
    const Status opened = OpenIfSound(os, places, storage);
    if (storage.shared || !absl::IsDataLoss(opened)) TK_RETURN_IF_ERROR(opened);
  }
  if (mode == RebuildMode::kIfNeeded) {
    TK_ASSIGN_OR_RETURN(const bool needed, IsRebuildNeeded(os, places, storage));
    if (!needed) return std::nullopt;
    TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(*storage.journal_folder));
    if (!storage.shared && !listing.claims.empty()) {
      // This folder may be a clone of the owner's disk, and its catalog is about to be moved.
      TK_ASSIGN_OR_RETURN(const bool is_alive, IsOwnerAlive(*storage.journal_folder));
      if (is_alive) return StoreBelongsToAnother();
    }
    if (!storage.shared) storage.CloseCatalog();
  }

  Rebuilt rebuilt = {.kept_in = places.data / fmt::format("before-rebuild-{}", os.NowUnixMs()),
                     .replaced_catalog = !storage.catalog};
  if (rebuilt.replaced_catalog) {
    TK_RETURN_IF_ERROR(MakeDirectories(os, rebuilt.kept_in));
    TK_RETURN_IF_ERROR(MoveCatalog(os, places.data, rebuilt.kept_in));
    TK_RETURN_IF_ERROR(storage.OpenCatalog(os, places));
  }
  TK_RETURN_IF_ERROR(places.are_apart() ? PairWithTaken(*storage.catalog, *storage.objects)
                                        : RemoveMarkers(*storage.objects));
  if (places.are_apart()) {
    TK_ASSIGN_OR_RETURN(const std::string place, PlaceOfObjects(os, places));
    TK_RETURN_IF_ERROR(BindToPlace(*storage.catalog, place, mode != RebuildMode::kIfNeeded));
  }
  TK_RETURN_IF_ERROR(storage.catalog->Write(MarkAsWhole));
  TK_RETURN_IF_ERROR(storage.journal->TakeOwnership(/*by_force=*/mode != RebuildMode::kIfNeeded));

  Store store(*storage.catalog, *storage.objects, *storage.journal, {.shared = storage.shared});
  TK_ASSIGN_OR_RETURN(rebuilt.reconciled, Reconcile(store, /*despite_gaps=*/true));
  TK_ASSIGN_OR_RETURN(rebuilt.checkpoints, store.catalog().Read(ListKept));
  TK_RETURN_IF_ERROR(NoteLeftovers(os, places, store, rebuilt));
  return rebuilt;
}

}  // namespace tensorkeep::server
