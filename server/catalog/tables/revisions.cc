#include "server/catalog/tables/revisions.h"

#include <algorithm>

#include "server/catalog/tables/checkpoints.h"

namespace tensorkeep::server {
namespace {

void InsertRevision(Transaction& tx, uint64_t number) {
  tx.Run("INSERT INTO revisions (number, nonce, made_ms) VALUES ($1, $2, $3)", number, RandomHash(),
         tx.now_ms());
}

}  // namespace

std::string CheckpointSubject(std::string_view id) {
  return fmt::format("{}{}", kCheckpointSubject, id);
}

std::string PastSubject(std::string_view id) { return fmt::format("{}{}", kPastSubject, id); }

std::string ScopeSubject(const Name& scope) {
  return fmt::format("{}{}/{}", kScopeSubject, scope.project, scope.run);
}

std::string TokenSubject(std::string_view id) { return fmt::format("{}{}", kTokenSubject, id); }

void SealChanges(Transaction& tx) {
  const std::set<std::string> subjects = tx.TakeChanges();
  if (subjects.empty()) return;
  const uint64_t number = LatestRevision(tx).number + 1;
  InsertRevision(tx, number);
  for (const std::string& subject : subjects) {
    tx.Run(
        "INSERT INTO changes (subject, revision) VALUES ($1, $2) ON CONFLICT (subject) DO UPDATE "
        "SET revision = $2",
        subject, number);
  }
}

void RestartRevisions(Transaction& tx, uint64_t number) {
  tx.TakeChanges();
  tx.Run("DELETE FROM changes");
  tx.Run("DELETE FROM revisions");
  InsertRevision(tx, number);
}

Revision LatestRevision(Transaction& tx) {
  return tx.First<Revision>("SELECT number, nonce FROM revisions ORDER BY number DESC LIMIT 1")
      .value_or(Revision());
}

uint64_t OldestRevisionNumber(Transaction& tx) {
  return tx.Number("SELECT MIN(number) FROM revisions");
}

bool HasRevision(Transaction& tx, const Revision& revision) {
  return tx.Number("SELECT 1 FROM revisions WHERE number = $1 AND nonce = $2", revision.number,
                   revision.nonce) != 0;
}

std::vector<std::string> ListChangedAfter(Transaction& tx, uint64_t number) {
  // With ORDER BY, SQLite would read every change through the index on the subject.
  auto subjects = tx.All<std::string>("SELECT subject FROM changes WHERE revision > $1", number);
  std::ranges::sort(subjects);
  return subjects;
}

std::vector<std::string> ListAllSubjects(Transaction& tx) {
  return tx.All<std::string>(R"sql(
SELECT $1 || id FROM checkpoints WHERE state IN ($4, $5)
UNION SELECT $2 || name || '/' FROM projects
UNION SELECT $2 || project || '/' || run FROM policies
UNION SELECT $2 || project || '/' || run FROM job_policies
UNION SELECT $2 || project || '/' || run FROM heads
UNION SELECT $2 || project || '/' || run FROM branches
UNION SELECT $3 || id FROM tokens
UNION SELECT $6 || id FROM past_checkpoints
ORDER BY 1)sql",
                             kCheckpointSubject, kScopeSubject, kTokenSubject,
                             CheckpointState::kCommitted, CheckpointState::kTrashed, kPastSubject);
}

void ForgetOldRevisions(Transaction& tx, uint64_t number, int64_t made_ms) {
  const uint64_t oldest = tx.Number(
      "SELECT MAX(number) FROM revisions WHERE number <= $1 AND made_ms < $2", number, made_ms);
  tx.Run("DELETE FROM revisions WHERE number < $1", oldest);
  tx.Run("DELETE FROM changes WHERE revision <= $1", oldest);
}

}  // namespace tensorkeep::server
