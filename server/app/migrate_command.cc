#include "server/app/migrate_command.h"

#include <absl/cleanup/cleanup.h>

#include "core/base/text.h"
#include "core/format/objects.h"
#include "server/catalog/sqlite/connection.h"
#include "server/checkpoints/offline/migration.h"

namespace tensorkeep::server {

namespace {

// Makes a stand-in for the old folder, with a copy of its catalog and a link to its objects.
// Opening a store upgrades it, and the old release must still be able to serve the original.
Status MakeStandIn(const Path& from, const Path& stand_in) {
  std::error_code error;
  std::filesystem::create_directory_symlink(std::filesystem::absolute(from / kObjectsFolder),
                                            stand_in / kObjectsFolder, error);
  const std::string catalog(kCatalogFile);
  for (const Path& part : {Path(kFormatFile), Path(kWitnessFile), Path(kJournalFolder),
                           Path(catalog), Path(catalog + "-wal")}) {
    if (!error && std::filesystem::exists(from / part, error))
      std::filesystem::copy(from / part, stand_in / part, error);
  }
  if (!error) return OkStatus();
  return Error(StatusCode::kInternal, "cannot copy the catalog into {}: {}", stand_in.string(),
               error.message());
}

}  // namespace

Status RunMigrate(const Path& from, const Places& to) {
  Os& os = Os::Real();
  TK_RETURN_IF_ERROR(Annotate(os.Stat(from / kCatalogFile).status(), "--from is not a store"));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> lock,
                      os.Open(from / kFormatFile, OpenMode::kOpenOrCreate));
  TK_ASSIGN_OR_RETURN(const bool locked, lock->TryLock());
  if (!locked)
    return Error(StatusCode::kFailedPrecondition, "{} is in use by another server", from.string());

  std::error_code ignored;
  const Path stand_in =
      std::filesystem::temp_directory_path(ignored) / ("tensorkeep-" + RandomHash().Hex());
  TK_RETURN_IF_ERROR(MakeDirectories(os, stand_in));
  const absl::Cleanup remove = [&] { os.Remove(stand_in).IgnoreError(); };
  TK_RETURN_IF_ERROR(MakeStandIn(from, stand_in));
  StatusOr<Storage> opened = Storage::Open(os, {stand_in});
  if (absl::IsDataLoss(opened.status()))
    return Damaged(
        "the catalog in {} is damaged or out of date; a server on that folder says what to do",
        from.string());
  TK_ASSIGN_OR_RETURN(const Storage old_storage, std::move(opened));
  TK_ASSIGN_OR_RETURN(const Storage new_storage, Storage::OpenToFill(os, to));
  Store old_store(*old_storage.catalog, *old_storage.objects, *old_storage.journal);
  Store new_store(*new_storage.catalog, *new_storage.objects, *new_storage.journal);

  uint64_t count = 0;
  uint64_t damaged = 0;
  TK_RETURN_IF_ERROR(Migrate(old_store, new_store, [&](const CheckpointRow& row) {
    ++count;
    damaged += row.damaged() ? 1 : 0;
    fmt::print("{} {} {}\n", row.damaged() ? "DAMAGED" : "sound  ", row.name(),
               row.damaged() ? Printable(row.damage) : row.digest.Hex());
  }));
  fmt::print("\nCopied {} to {}, and read every byte back. {} still has them.\n",
             Counted(count, "checkpoint"), Printable(to.Describe()), Printable(from.string()));
  return damaged == 0 ? OkStatus()
                      : Damaged("all is copied, with {} damaged", Counted(damaged, "checkpoint"));
}

}  // namespace tensorkeep::server
