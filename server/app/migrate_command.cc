#include "server/app/migrate_command.h"

#include "core/text.h"
#include "server/checkpoints/offline/migration.h"
#include "server/segments/format.h"

namespace tensorkeep::server {

Status RunMigrate(const Path& from, const Places& to) {
  Os& os = Os::Real();
  TK_RETURN_IF_ERROR(Annotate(os.Stat(from / kCatalogFile).status(), "--from is not a store"));
  TK_ASSIGN_OR_RETURN(const Storage old_storage, Storage::Open(os, {from}));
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
