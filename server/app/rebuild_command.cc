#include "server/app/rebuild_command.h"

#include "core/base/quantity.h"
#include "core/base/text.h"

namespace tensorkeep::server {

namespace {

// Returns how many are damaged or lost.
uint64_t PrintCheckpoints(const Rebuilt& rebuilt) {
  uint64_t problems = rebuilt.reconciled.lost_checkpoints.size();
  for (const CheckpointRow& row : rebuilt.checkpoints) {
    problems += row.damaged() ? 1 : 0;
    const char* const sound = row.state == CheckpointState::kTrashed ? "in trash " : "recovered";
    fmt::print("{} {}\n", row.damaged() ? "DAMAGED  " : sound,
               Printable(row.name() + (row.damaged() ? ": " + row.damage : "")));
  }
  for (const std::string& what : rebuilt.reconciled.lost_checkpoints)
    fmt::print("LOST      {}\n", Printable(what));
  return problems;
}

void PrintLabels(const Rebuilt& rebuilt) {
  for (const std::string& what : rebuilt.reconciled.lost_history)
    fmt::print("LOST      {}\n", Printable(what));
  if (!rebuilt.reconciled.lost_history.empty()) {
    fmt::print(
        "Those changes may have tagged a checkpoint or revoked a token. So all retention policies, "
        "and the tokens\nfrom before them, are left out. Check the tags and marks before you set "
        "the policies again.\n");
  } else if (rebuilt.reconciled.has_journal) {
    fmt::print(
        "Labels, rollbacks, the trash, policies, quotas and tokens are as the journal has them.\n");
  } else {
    fmt::print(
        "The store had no journal, as in version 1 or a backup that was never served. So it could "
        "not tell of\ntags, marks, metrics, rollbacks, the trash, policies, quotas or tokens.\n");
  }
}

}  // namespace

Status RunRebuild(const Places& places, RebuildMode mode) {
  TK_ASSIGN_OR_RETURN(const std::optional<Rebuilt> rebuilt,
                      RebuildCatalog(Os::Real(), places, mode));
  if (!rebuilt) {
    fmt::print("The catalog is sound and current, so it stays.\n");
    return OkStatus();
  }
  const uint64_t problems = PrintCheckpoints(*rebuilt);
  fmt::print(
      "\nThe catalog now owns the store, with {}. Their data was not read; `tensorkeep verify` "
      "does that.\n",
      Counted(rebuilt->checkpoints.size(), "checkpoint"));
  PrintLabels(*rebuilt);
  const std::string kept_in = Printable(rebuilt->kept_in.string());
  if (rebuilt->replaced_catalog)
    fmt::print("What there was of the old catalog is in {}.\n", kept_in);
  if (rebuilt->leftover_count > 0) {
    fmt::print(
        "No checkpoint accounts for {} of {}. Nothing deletes them; {}/leftovers.txt lists them.\n",
        Counted(rebuilt->leftover_count, "object"), FormatSize(rebuilt->leftover_bytes), kept_in);
  }
  if (problems > 0)
    return Damaged("the catalog is rebuilt, with {} damaged or lost",
                   Counted(problems, "checkpoint"));
  return rebuilt->reconciled.lost_history.empty()
             ? OkStatus()
             : Damaged("the catalog is rebuilt, but some of its labels and settings are lost");
}

}  // namespace tensorkeep::server
