#include "server/app/storage.h"

#include <spdlog/spdlog.h>

#include "core/format/objects.h"
#include "core/os/ballast.h"
#include "core/os/host.h"
#include "server/app/data_folder.h"
#include "server/catalog/postgres/connection.h"
#include "server/catalog/sqlite/connection.h"
#include "server/checkpoints/offline/pairing.h"
#include "server/checkpoints/offline/reconcile.h"
#include "server/objects/disk_store.h"
#include "server/objects/s3/keys/find_keys.h"
#include "server/objects/s3/s3_store.h"

namespace tensorkeep::server {
namespace {

bool UsesFolder(const Places& places) {
  return places.has_local_catalog() || places.has_local_objects();
}

// Returns the folder's random id, creating it on first use. It is kept outside the catalog, so that
// it survives a rebuild.
StatusOr<std::string> IdentityOf(Os& os, const Path& folder) {
  const Path path = folder / "IDENTITY";
  std::string id = RandomHash().Hex();
  std::string found(id.size(), '\0');
  const StatusOr<std::unique_ptr<File>> file = os.Open(path, OpenMode::kRead);
  const Status read = file.ok() ? (*file)->ReadAt(0, AsMutableBytes(found)) : file.status();
  if (!absl::IsNotFound(read) && !absl::IsOutOfRange(read)) TK_RETURN_IF_ERROR(read);
  if (read.ok() && Hash::FromHex(found)) return found;

  // The file gets its name only once it is synced, so no later start reads an id that may be lost.
  const Path partial = folder / "IDENTITY.partial";
  TK_ASSIGN_OR_RETURN(const auto created, os.Open(partial, OpenMode::kOpenOrCreate));
  TK_RETURN_IF_ERROR(created->WriteAt(0, AsBytes(id)));
  TK_RETURN_IF_ERROR(created->Sync());
  TK_RETURN_IF_ERROR(os.Rename(partial, path));
  TK_RETURN_IF_ERROR(os.SyncDirectory(folder));
  return id;
}

// A copy of the folder has other inodes, and a clone of its disk is another device or machine.
StatusOr<CatalogLocation> LocateEmbedded(Os& os, const Places& places) {
  TK_ASSIGN_OR_RETURN(const std::string id, IdentityOf(os, places.data));
  TK_ASSIGN_OR_RETURN(const FileInfo info, os.Stat(places.data / kFormatFile));
  return CatalogLocation{fmt::format("{} {}", id, info.inode),
                         fmt::format("{} {}", BootId(), info.device)};
}

StatusOr<Journal::Locator> LocatorOf(Os& os, const Places& places) {
  if (!places.are_apart()) return Journal::Locator();
  TK_ASSIGN_OR_RETURN(std::string place, PlaceOfObjects(os, places));
  CatalogLocation embedded;
  if (places.has_local_catalog()) {
    TK_ASSIGN_OR_RETURN(embedded, LocateEmbedded(os, places));
  }
  return [url = places.postgres_url, place, embedded](Transaction& tx) {
    CatalogLocation location = url.empty() ? embedded : LocatePostgres(tx, url);
    // The catalog has adopted a copy of this store, and so is a stranger here.
    if (IsBoundElsewhere(tx, place)) location.lineage.clear();
    return location;
  };
}

// Adds the advice to rebuild to a DATA_LOSS error. The advice is safe to follow, since `rebuild`
// refuses a store that belongs to another catalog.
Status AdviseRebuild(const Status& status, const Places& places) {
  if (!absl::IsDataLoss(status)) return status;
  std::string flags = "--data " + places.data.string();
  if (!places.has_local_objects())
    flags += fmt::format(" --store s3://{}/{}", places.s3.bucket, places.s3.prefix);
  if (!places.has_local_catalog()) flags += " --catalog URL";
  return Damaged("{}; put the right one back, or run `tensorkeep-server rebuild {}`{}",
                 MessageOf(status), flags,
                 places.are_apart() ? " with this server's other settings" : "");
}

Status CheckPair(Os& os, const Places& places, const Storage& storage, bool must_be_current) {
  TK_ASSIGN_OR_RETURN(const Pairing pairing, FindOutPairing(*storage.catalog, *storage.objects));
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(*storage.journal_folder));
  // A store of version 1 has no claims, so there the marker alone decides.
  if (!listing.claims.empty() || pairing == Pairing::kStoreIsTaken) {
    TK_ASSIGN_OR_RETURN(const bool is_anothers, storage.BelongsToAnother(os, places));
    if (is_anothers) return StoreBelongsToAnother();
  }
  if (pairing == Pairing::kStoreIsTaken)
    return AdviseRebuild(Damaged("the catalog is empty"), places);
  const bool can_catch_up =
      storage.shared && pairing == Pairing::kPaired && !listing.records.empty();
  if (must_be_current && !can_catch_up)
    TK_RETURN_IF_ERROR(AdviseRebuild(storage.CheckIsCurrent(), places));
  if (!places.are_apart()) return OkStatus();
  TK_RETURN_IF_ERROR(Pair(*storage.catalog, *storage.objects));
  TK_ASSIGN_OR_RETURN(const std::string place, PlaceOfObjects(os, places));
  TK_RETURN_IF_ERROR(BindToPlace(*storage.catalog, place, /*by_force=*/false));
  return storage.journal->TakeOwnership(/*by_force=*/false);
}

StatusOr<Storage> OpenStorage(Os& os, const Places& places, bool must_be_current) {
  TK_ASSIGN_OR_RETURN(Storage storage, Storage::OpenObjects(os, places));
  TK_RETURN_IF_ERROR(AdviseRebuild(storage.OpenCatalog(os, places), places));
  TK_RETURN_IF_ERROR(CheckPair(os, places, storage, must_be_current));
  return storage;
}

}  // namespace

std::string Places::Describe() const {
  return (has_local_objects() ? data.string() : fmt::format("s3://{}/{}", s3.bucket, s3.prefix)) +
         (has_local_catalog() ? "" : " through PostgreSQL");
}

StatusOr<std::string> PlaceOfObjects(Os& os, const Places& places) {
  if (!places.has_local_objects())
    return fmt::format("s3://{}/{}", places.s3.bucket, places.s3.prefix);
  TK_ASSIGN_OR_RETURN(const FileInfo info, os.Stat(places.data / kObjectsFolder));
  return fmt::format("a folder whose `objects` has the inode {}", info.inode);
}

Status StoreBelongsToAnother() {
  return Damaged("{}", MessageOf(StatusOfStanding(Standing::kStranger)));
}

StatusOr<Storage> Storage::Open(Os& os, const Places& places) {
  return OpenStorage(os, places, /*must_be_current=*/true);
}

StatusOr<Storage> Storage::OpenToFill(Os& os, const Places& places) {
  return OpenStorage(os, places, /*must_be_current=*/false);
}

StatusOr<Storage> Storage::OpenObjects(Os& os, const Places& places) {
  Storage storage = {.shared = !places.has_local_catalog()};
  if (UsesFolder(places)) {
    TK_RETURN_IF_ERROR(PrepareDataFolder(os, places.data));
    TK_ASSIGN_OR_RETURN(storage.lock, LockDataFolder(os, places.data));
    if (const Status closed = CloseToOthers(os, places.data); !closed.ok())
      spdlog::warn("other users may be able to read the store: {}", MessageOf(closed));
  } else {
    TK_RETURN_IF_ERROR(PrepareSpool(os, places.data));
  }
  if (places.has_local_objects()) {
    TK_ASSIGN_OR_RETURN(storage.objects, OpenDiskStore(os, places.data / kObjectsFolder,
                                                       {.direct_reads = places.direct_reads}));
    TK_ASSIGN_OR_RETURN(
        storage.journal_folder,
        OpenDiskStore(os, places.data / kJournalFolder, {.ballast = places.data / kBallastFile}));
    return storage;
  }
  const SharedKeys keys = FindKeys(os, places.s3);
  storage.objects = OpenS3Store(os, places.s3, keys, places.data);
  // No other store's prefix can begin with a dot.
  S3Options journal = places.s3;
  journal.cache_bytes = 0;
  journal.prefix += fmt::format(".{}/", kJournalFolder);
  storage.journal_folder = OpenS3Store(os, journal, keys, places.data);
  return storage;
}

Status Storage::OpenCatalog(Os& os, const Places& places) {
  TK_ASSIGN_OR_RETURN(catalog, Catalog::Open(places.has_local_catalog()
                                                 ? SqliteDatabase(os, places.data / kCatalogFile)
                                                 : PostgresDatabase(places.postgres_url),
                                             places.segment_connections));
  if (UsesFolder(places)) TK_RETURN_IF_ERROR(os.SyncDirectory(places.data));
  TK_ASSIGN_OR_RETURN(Journal::Locator locate, LocatorOf(os, places));
  journal = std::make_unique<Journal>(*catalog, *journal_folder, std::move(locate));
  return OkStatus();
}

void Storage::CloseCatalog() {
  journal.reset();
  catalog.reset();
}

StatusOr<bool> Storage::BelongsToAnother(Os& os, const Places& places) const {
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(*journal_folder));
  if (listing.claims.empty() || !places.are_apart()) {
    if (!catalog) return HasMarker(*objects);
    TK_ASSIGN_OR_RETURN(const Pairing pairing, FindOutPairing(*catalog, *objects));
    return pairing == Pairing::kStoreIsTaken;
  }
  TK_ASSIGN_OR_RETURN(const CatalogLocation location, shared ? catalog->Read([&](Transaction& tx) {
    return LocatePostgres(tx, places.postgres_url);
  })
                                                             : LocateEmbedded(os, places));
  return JudgeOwnership(listing.claims, location) == Ownership::kStranger;
}

Status Storage::CheckIsCurrent() const {
  TK_RETURN_IF_ERROR(CheckCatalogIsComplete(*catalog, *objects));
  TK_ASSIGN_OR_RETURN(const JournalListing listing, JournalListing::Of(*journal_folder));
  return catalog->Read([&](Transaction& tx) {
    return Journal::Knows(tx, listing.Newest())
               ? OkStatus()
               : Damaged("{}", MessageOf(StatusOfStanding(Standing::kBehind)));
  });
}

}  // namespace tensorkeep::server
