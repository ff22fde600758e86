#include "server/app/storage.h"

#include "core/text.h"
#include "server/app/data_folder.h"
#include "server/catalog/postgres/connection.h"
#include "server/catalog/schema.h"
#include "server/catalog/sqlite/connection.h"
#include "server/checkpoints/offline/pairing.h"
#include "server/objects/disk_store.h"
#include "server/objects/s3/s3_store.h"
#include "server/segments/format.h"

namespace tensorkeep::server {
namespace {

bool UsesFolder(const Places& places) {
  return places.has_local_catalog() || places.has_local_objects();
}

StatusOr<Storage> OpenObjects(Os& os, const Places& places) {
  Storage storage = {.shared = !places.has_local_catalog()};
  if (UsesFolder(places)) {
    TK_ASSIGN_OR_RETURN(storage.lock, LockDataFolder(os, places.data));
  } else {
    TK_RETURN_IF_ERROR(PrepareSpool(os, places.data));
  }
  TK_ASSIGN_OR_RETURN(storage.objects,
                      places.has_local_objects()
                          ? OpenDiskStore(os, places.data / kObjectsFolder, places.direct_reads)
                          : OpenS3Store(os, places.s3, places.data));
  return storage;
}

StatusOr<std::unique_ptr<Catalog>> OpenCatalog(Os& os, const Places& places) {
  return Catalog::Open(places.has_local_catalog() ? SqliteDatabase(os, places.data / kCatalogFile)
                                                  : PostgresDatabase(places.postgres_url));
}

StatusOr<std::unique_ptr<Catalog>> OpenCurrentCatalog(Os& os, const Places& places,
                                                      ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(auto catalog, OpenCatalog(os, places));
  TK_RETURN_IF_ERROR(CheckPairing(*catalog, objects));
  TK_RETURN_IF_ERROR(CheckCatalogIsComplete(*catalog, objects));
  return catalog;
}

Status PairIfApart(const Places& places, Catalog& catalog, ObjectStore& objects) {
  return places.has_local_catalog() && places.has_local_objects() ? OkStatus()
                                                                  : Pair(catalog, objects);
}

StatusOr<Storage> OpenStorage(Os& os, const Places& places, bool must_be_current) {
  if (UsesFolder(places)) TK_RETURN_IF_ERROR(PrepareDataFolder(os, places.data));
  TK_ASSIGN_OR_RETURN(Storage storage, OpenObjects(os, places));
  TK_ASSIGN_OR_RETURN(storage.catalog, must_be_current
                                           ? OpenCurrentCatalog(os, places, *storage.objects)
                                           : OpenCatalog(os, places));
  if (UsesFolder(places)) TK_RETURN_IF_ERROR(os.SyncDirectory(places.data));
  TK_RETURN_IF_ERROR(PairIfApart(places, *storage.catalog, *storage.objects));
  return storage;
}

Status CheckCatalogIsSound(Os& os, const Places& places, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const auto catalog, OpenCurrentCatalog(os, places, objects));
  if (!places.has_local_catalog()) return OkStatus();
  return catalog->Read([](Transaction& tx) {
    const bool sound = tx.First<std::string>("PRAGMA integrity_check(1)") == "ok";
    return sound ? OkStatus() : Damaged("the catalog is malformed");
  });
}

Status ListLeftovers(Os& os, const Places& places, const Rebuilt& rebuilt) {
  const std::string where = places.has_local_objects()
                                ? fmt::format("{}/", kObjectsFolder)
                                : fmt::format("s3://{}/{}", places.s3.bucket, places.s3.prefix);
  std::string lines;
  for (const std::string& name : rebuilt.survey.leftovers) lines += where + Printable(name) + "\n";
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> file,
                      os.Open(rebuilt.kept_in / "leftovers.txt", OpenMode::kOpenOrCreate));
  TK_RETURN_IF_ERROR(file->WriteAt(0, AsBytes(lines)));
  return file->Sync();
}

}  // namespace

std::string Places::Describe() const {
  return (has_local_objects() ? data.string() : fmt::format("s3://{}/{}", s3.bucket, s3.prefix)) +
         (has_local_catalog() ? "" : " through PostgreSQL");
}

StatusOr<Storage> Storage::Open(Os& os, const Places& places) {
  StatusOr<Storage> storage = OpenStorage(os, places, /*must_be_current=*/true);
  if (!absl::IsDataLoss(storage.status())) return storage;
  const bool embedded = places.has_local_catalog() && places.has_local_objects();
  return Damaged("{}; put the right one back, or run `tensorkeep-server rebuild --data {}`{}",
                 MessageOf(storage.status()), places.data.string(),
                 embedded ? "" : " with these settings");
}

StatusOr<Storage> Storage::OpenToFill(Os& os, const Places& places) {
  return OpenStorage(os, places, /*must_be_current=*/false);
}

StatusOr<std::optional<Rebuilt>> RebuildCatalog(Os& os, const Places& places, bool force) {
  if (places.has_local_objects()) {
    TK_RETURN_IF_ERROR(
        Annotate(os.Stat(places.data / kObjectsFolder).status(), "this is not a store"));
  } else if (places.has_local_catalog()) {
    TK_RETURN_IF_ERROR(PrepareDataFolder(os, places.data));
  }
  TK_ASSIGN_OR_RETURN(const Storage storage, OpenObjects(os, places));
  if (!force) {
    Status sound = CheckCatalogIsSound(os, places, *storage.objects);
    if (sound.ok()) return std::nullopt;
    if (!absl::IsDataLoss(sound)) return sound;
  }

  Rebuilt rebuilt = {.kept_in = places.data / fmt::format("before-rebuild-{}", os.NowUnixMs())};
  TK_ASSIGN_OR_RETURN(rebuilt.survey, SurveyObjects(*storage.objects));
  TK_RETURN_IF_ERROR(MakeDirectories(os, rebuilt.kept_in));
  TK_RETURN_IF_ERROR(ListLeftovers(os, places, rebuilt));
  if (places.has_local_catalog()) TK_RETURN_IF_ERROR(MoveCatalog(os, places.data, rebuilt.kept_in));
  TK_ASSIGN_OR_RETURN(const auto catalog, OpenCatalog(os, places));
  TK_RETURN_IF_ERROR(catalog->Read(CheckIsEmpty));
  TK_RETURN_IF_ERROR(Unpair(*catalog, *storage.objects));
  TK_RETURN_IF_ERROR(PairIfApart(places, *catalog, *storage.objects));
  TK_RETURN_IF_ERROR(catalog->Write([&](Transaction& tx) { InsertSurvey(tx, rebuilt.survey); }));
  return rebuilt;
}

}  // namespace tensorkeep::server
