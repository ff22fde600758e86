// The shape of each run's history: who last changed it, where it branches, and the terms on which
// jobs are adding to it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/manifest/name.h"
#include "server/catalog/transaction.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// A run's last commit or rollback.
struct HeadRow {
  std::string head;  // See v1::Job.head.
  std::string job;   // Empty unless a job made it.
  bool is_rollback = false;
  // Such as "ada@node3 committed team/llama@200".
  std::string description;

  static auto Columns() {
    using Row = HeadRow;
    return std::tuple(TK_COLUMN(head), TK_COLUMN(job), TK_COLUMN(is_rollback),
                      TK_COLUMN(description));
  }
};

// The saves that began after `after_sequence` descend from the one at `base_sequence`.
struct BranchRow {
  uint64_t after_sequence = 0;
  uint64_t base_sequence = 0;

  static auto Columns() {
    using Row = BranchRow;
    return std::tuple(TK_COLUMN(after_sequence), TK_COLUMN(base_sequence));
  }
};

// The outcome of a rollback, which is kept for a while to answer a retry of its call.
struct RollbackRow {
  std::string head;
  // The ids of the checkpoint that became the latest, and of the one that was the latest before.
  std::string target;
  std::string former_latest;
  uint64_t superseded_count = 0;
  uint64_t aborted_count = 0;
  int64_t made_ms = 0;

  static auto Columns() {
    using Row = RollbackRow;
    return std::tuple(TK_COLUMN(head), TK_COLUMN(target), TK_COLUMN(former_latest),
                      TK_COLUMN(superseded_count), TK_COLUMN(aborted_count), TK_COLUMN(made_ms));
  }
};

void PutHead(Transaction& tx, const Name& run, const HeadRow& head);
std::optional<HeadRow> FindHead(Transaction& tx, const Name& run);

// Inserts the branch, replacing any that has the same `after_sequence`.
void PutBranch(Transaction& tx, const Name& run, const BranchRow& branch);
// Returns the run's branches, the newest first.
std::vector<BranchRow> ListBranches(Transaction& tx, const Name& run);

void InsertRollback(Transaction& tx, const RollbackRow& row);
std::optional<RollbackRow> FindRollback(Transaction& tx, const std::string& head);
void ForgetRollbacksBefore(Transaction& tx, int64_t made_ms);

// Forgets the run's head and branches.
void ForgetHistory(Transaction& tx, const Name& run);
// Forgets the history and the past metrics of every run that has no checkpoint row in any state.
void ForgetEmptyRuns(Transaction& tx);

void InsertJobTerms(Transaction& tx, const std::string& upload, const v1::Job& terms);
// Returns empty terms for an upload that has none.
v1::Job JobTermsOf(Transaction& tx, const std::string& upload);
void RemoveJobTerms(Transaction& tx, const std::string& upload);

}  // namespace tensorkeep::server
