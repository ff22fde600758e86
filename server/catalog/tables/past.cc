#include "server/catalog/tables/past.h"

#include <absl/strings/escaping.h>

#include "server/catalog/tables/revisions.h"

namespace tensorkeep::server {

namespace {

constexpr int64_t kMostPastCommits = 100'000;

struct PastRow {
  std::string id;
  // A serialized v1::PastEntry, in hex. No query looks inside it.
  std::string entry;

  v1::PastEntry Parse() const {
    v1::PastEntry parsed;
    return parsed.ParseFromString(absl::HexStringToBytes(entry)) ? parsed : v1::PastEntry();
  }

  static auto Columns() {
    using Row = PastRow;
    return std::tuple(TK_COLUMN(id), TK_COLUMN(entry));
  }
};

void ForgetPastBefore(Transaction& tx, const Name& run, int64_t commit_number) {
  for (const std::string& id : tx.All<std::string>(
           "DELETE FROM past_checkpoints WHERE project = $1 AND run = $2 AND commit_number < $3 "
           "RETURNING id",
           run.project, run.run, commit_number))
    tx.NoteChange(PastSubject(id));
}

}  // namespace

void InsertPast(Transaction& tx, const std::string& id, const v1::PastEntry& entry) {
  tx.Run(
      "INSERT INTO past_checkpoints (id, project, run, sequence, commit_number, entry) "
      "VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (id) DO UPDATE SET entry = $6",
      id, entry.project(), entry.run(), entry.sequence(), entry.commit_number(),
      absl::BytesToHexString(entry.SerializeAsString()));
  tx.NoteChange(PastSubject(id));
  const int64_t oldest = static_cast<int64_t>(entry.commit_number()) - kMostPastCommits;
  if (oldest > 0) ForgetPastBefore(tx, {entry.project(), entry.run()}, oldest);
}

std::optional<v1::PastEntry> FindPast(Transaction& tx, const std::string& id) {
  const auto row = tx.First<PastRow>("SELECT id, entry FROM past_checkpoints WHERE id = $1", id);
  return row ? std::optional(row->Parse()) : std::nullopt;
}

std::map<std::string, v1::PastEntry> ListPast(Transaction& tx, const Name& run) {
  std::map<std::string, v1::PastEntry> entries;
  for (const PastRow& row :
       tx.All<PastRow>("SELECT id, entry FROM past_checkpoints WHERE project = $1 AND run = $2",
                       run.project, run.run))
    entries[row.id] = row.Parse();
  return entries;
}

void ForgetPast(Transaction& tx, const std::string& id) {
  if (tx.Number("DELETE FROM past_checkpoints WHERE id = $1 RETURNING 1", id) != 0)
    tx.NoteChange(PastSubject(id));
}

void ForgetPastOfRun(Transaction& tx, const Name& run) { ForgetPastBefore(tx, run, INT64_MAX); }

}  // namespace tensorkeep::server
