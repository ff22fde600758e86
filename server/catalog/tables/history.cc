#include "server/catalog/tables/history.h"

#include <absl/strings/escaping.h>

#include "server/catalog/tables/past.h"
#include "server/catalog/tables/revisions.h"

namespace tensorkeep::server {

void PutHead(Transaction& tx, const Name& run, const HeadRow& head) {
  tx.Run(
      "INSERT INTO heads (project, run, head, job, is_rollback, description) VALUES ($1, $2, $3, "
      "$4, $5, $6) ON CONFLICT (project, run) "
      "DO UPDATE SET head = $3, job = $4, is_rollback = $5, description = $6",
      run.project, run.run, head.head, head.job, head.is_rollback, head.description);
  tx.NoteChange(ScopeSubject(run));
}

std::optional<HeadRow> FindHead(Transaction& tx, const Name& run) {
  return tx.First<HeadRow>(
      "SELECT head, job, is_rollback, description FROM heads WHERE project = $1 AND run = $2",
      run.project, run.run);
}

void PutBranch(Transaction& tx, const Name& run, const BranchRow& branch) {
  tx.Run(
      "INSERT INTO branches (project, run, after_sequence, base_sequence) VALUES ($1, $2, $3, $4) "
      "ON CONFLICT (project, run, after_sequence) "
      "DO UPDATE SET base_sequence = $4",
      run.project, run.run, branch.after_sequence, branch.base_sequence);
  tx.NoteChange(ScopeSubject(run));
}

std::vector<BranchRow> ListBranches(Transaction& tx, const Name& run) {
  return tx.All<BranchRow>(
      "SELECT after_sequence, base_sequence FROM branches WHERE project = $1 AND run = $2 "
      "ORDER BY after_sequence DESC",
      run.project, run.run);
}

void InsertRollback(Transaction& tx, const RollbackRow& row) { tx.Insert("rollbacks", row); }

std::optional<RollbackRow> FindRollback(Transaction& tx, const std::string& head) {
  return tx.First<RollbackRow>("SELECT * FROM rollbacks WHERE head = $1", head);
}

void ForgetRollbacksBefore(Transaction& tx, int64_t made_ms) {
  tx.Run("DELETE FROM rollbacks WHERE made_ms < $1", made_ms);
}

void ForgetHistory(Transaction& tx, const Name& run) {
  tx.Run("DELETE FROM heads WHERE project = $1 AND run = $2", run.project, run.run);
  tx.Run("DELETE FROM branches WHERE project = $1 AND run = $2", run.project, run.run);
  tx.NoteChange(ScopeSubject(run));
}

void ForgetEmptyRuns(Transaction& tx) {
  struct EmptyRun : Name {
    static auto Columns() {
      using Row = EmptyRun;
      return std::tuple(TK_COLUMN(project), TK_COLUMN(run));
    }
  };
  for (const EmptyRun& run : tx.All<EmptyRun>(R"sql(
SELECT project, run FROM (SELECT project, run FROM heads UNION SELECT project, run FROM branches) AS known
WHERE NOT EXISTS (SELECT 1 FROM checkpoints WHERE project = known.project AND run = known.run))sql")) {
    ForgetHistory(tx, run);
    ForgetPastOfRun(tx, run);
  }
}

// The terms are stored serialized, since they matter only until the upload ends and no query looks
// inside them.
void InsertJobTerms(Transaction& tx, const std::string& upload, const v1::Job& terms) {
  tx.Run("INSERT INTO job_terms (checkpoint, terms) VALUES ($1, $2)", upload,
         absl::BytesToHexString(terms.SerializeAsString()));
}

v1::Job JobTermsOf(Transaction& tx, const std::string& upload) {
  const auto hex =
      tx.First<std::string>("SELECT terms FROM job_terms WHERE checkpoint = $1", upload);
  v1::Job terms;
  return hex && terms.ParseFromString(absl::HexStringToBytes(*hex)) ? terms : v1::Job();
}

void RemoveJobTerms(Transaction& tx, const std::string& upload) {
  tx.Run("DELETE FROM job_terms WHERE checkpoint = $1", upload);
}

}  // namespace tensorkeep::server
