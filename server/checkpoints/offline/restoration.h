// The transaction that writes what the store says into the catalog.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/checkpoints/offline/survey.h"
#include "server/checkpoints/state/store.h"
#include "server/journal/compaction.h"

namespace tensorkeep::server {

// Each commit record is handled in one of three ways. If the journal has its checkpoint, that is
// restored as the journal describes it. If a complete journal lacks it, the commit was never
// acknowledged, and becomes an upload for SettleCommits. If the journal is missing or incomplete,
// it counts as committed.
class Restoration {
 public:
  // `history` is absent if the catalog is not behind, and must outlive this object. `records` are
  // the commit records that the store has.
  Restoration(Store& store, const std::optional<JournalContents>& history, bool has_journal,
              const std::vector<Hash>& records);

  // Returns the records for which a catalog that is behind has no rows, or wrong ones.
  std::vector<Hash> RecordsToSurvey(Transaction& tx) const;

  // Updates the catalog. Returns a line for each checkpoint that the journal has and that cannot be
  // restored.
  std::vector<std::string> Apply(Transaction& tx, const Survey& survey) const;

 private:
  const v1::JournalEntry* EntryFor(const std::string& checkpoint) const;
  // Whether the catalog's rows for the checkpoint's objects can stay as they are.
  bool HasSoundRows(Transaction& tx, const CheckpointRow& row) const;
  void Import(Transaction& tx, const Survey::Checkpoint& found) const;
  std::vector<std::string> RestoreCheckpoints(Transaction& tx) const;
  void RestoreOtherSubjects(Transaction& tx) const;

  Store& store_;
  const std::optional<JournalContents>& history_;
  // If set, a commit that the journal lacks was never acknowledged.
  const bool journal_is_whole_;
  const std::set<Hash> records_;
};

}  // namespace tensorkeep::server
