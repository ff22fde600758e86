#include "server/app/rebuild_command.h"

#include "core/quantity.h"
#include "core/text.h"

namespace tensorkeep::server {

Status RunRebuild(const Places& places, bool force) {
  TK_ASSIGN_OR_RETURN(const std::optional<Rebuilt> rebuilt,
                      RebuildCatalog(Os::Real(), places, force));
  if (!rebuilt) {
    fmt::print("The catalog is sound and current, so it stays. --force would replace it.\n");
    return OkStatus();
  }

  const Survey& survey = rebuilt->survey;
  uint64_t problems = survey.unreadable_records.size();
  for (const Survey::Checkpoint& checkpoint : survey.checkpoints) {
    const CheckpointRow& row = checkpoint.row;
    problems += row.damaged() ? 1 : 0;
    fmt::print("{} {}\n", row.damaged() ? "DAMAGED  " : "recovered",
               Printable(row.name() + (row.damaged() ? ": " + row.damage : "")));
  }
  for (const std::string& why : survey.unreadable_records)
    fmt::print("LOST      a checkpoint whose name is not known: {}\n", Printable(why));

  const std::string kept_in = Printable(rebuilt->kept_in.string());
  fmt::print(
      "\nThe new catalog has {}. Their data was not read; `tensorkeep verify` does that.\n"
      "Not recovered, since only the catalog held them: tags, quotas, retention policies, metrics, "
      "marks,\nrollbacks, origins and notes, tokens, projects' defaults for compression, and saves "
      "in flight.\n"
      "What was in the trash is back among the checkpoints.\n",
      Counted(survey.checkpoints.size(), "checkpoint"));
  if (places.has_local_catalog())
    fmt::print("What there was of the old catalog is in {}.\n", kept_in);
  if (!survey.leftovers.empty()) {
    fmt::print(
        "No checkpoint accounts for {} of {}. Nothing deletes them; {}/leftovers.txt lists them.\n",
        Counted(survey.leftovers.size(), "object"), FormatSize(survey.leftover_bytes), kept_in);
  }
  if (problems == 0) return OkStatus();
  return Damaged("the catalog is rebuilt, with {} damaged or lost",
                 Counted(problems, "checkpoint"));
}

}  // namespace tensorkeep::server
