#include "server/catalog/tables/objects.h"

#include <algorithm>
#include <set>

#include "server/catalog/tables/checkpoints.h"
#include "server/catalog/tables/locks.h"

namespace tensorkeep::server {
namespace {

template <typename... Parameters>
void KillAttempts(Transaction& tx, std::string_view condition, const Parameters&... parameters) {
  tx.Run(fmt::format("UPDATE objects SET state = $1 WHERE state = $2 {}", condition),
         ObjectState::kDead, ObjectState::kWriting, parameters...);
}

}  // namespace

void InsertObject(Transaction& tx, const ObjectRow& row) { tx.Insert("objects", row); }

Transaction::Later<Hash> InsertObjectIfLacking(Transaction& tx, const ObjectRow& row) {
  return tx.Ask<Hash>(R"sql(
INSERT INTO objects (id, kind, project, run, checkpoint, number, state, bytes, buried_ms)
SELECT $1, $2, project, run, id, $4, $5, 0, 0 FROM checkpoints
WHERE id = $3 AND state = $6 AND $4 < segment_count
  AND NOT EXISTS (SELECT 1 FROM segments WHERE checkpoint = $3 AND number = $4)
RETURNING id)sql",
                      row.id, row.kind, row.checkpoint, row.number, ObjectState::kWriting,
                      CheckpointState::kUploading);
}

Transaction::Later<ObjectRow> AskForObject(Transaction& tx, const Hash& id) {
  return tx.Ask<ObjectRow>("SELECT * FROM objects WHERE id = $1", id);
}

std::optional<ObjectRow> FindObject(Transaction& tx, const Hash& id) {
  return AskForObject(tx, id).First();
}

std::vector<ObjectRow> ListObjects(Transaction& tx, ObjectState state) {
  return tx.All<ObjectRow>("SELECT * FROM objects WHERE state = $1", state);
}

std::vector<ObjectRow> ListGarbageObjects(Transaction& tx) {
  return tx.All<ObjectRow>(R"sql(
SELECT * FROM objects WHERE state = $1 AND bytes > 0
UNION
SELECT objects.* FROM checkpoints AS ended JOIN refs ON refs.checkpoint = ended.id
  JOIN objects ON objects.id = refs.object WHERE ended.state = $2)sql",
                           ObjectState::kDead, CheckpointState::kEnded);
}

std::vector<ObjectRow> ListObjectsOfKind(Transaction& tx, std::string_view kind) {
  return tx.All<ObjectRow>("SELECT * FROM objects WHERE kind = $1", kind);
}

std::vector<ObjectRow> ListObjectsOf(Transaction& tx, const std::string& checkpoint,
                                     ObjectState state) {
  return tx.All<ObjectRow>("SELECT * FROM objects WHERE state = $1 AND checkpoint = $2", state,
                           checkpoint);
}

bool HasObject(Transaction& tx, ObjectState state) {
  return tx.Number("SELECT 1 FROM objects WHERE state = $1 LIMIT 1", state) != 0;
}

bool HasDeadObject(Transaction& tx, const std::string& checkpoint, std::string_view kind) {
  return tx.Number(
             "SELECT COUNT(*) FROM objects WHERE state = $1 AND checkpoint = $2 AND kind = $3",
             ObjectState::kDead, checkpoint, kind) != 0;
}

Transaction::Later<Hash> RemoveObject(Transaction& tx, const Hash& id) {
  return tx.Ask<Hash>("DELETE FROM objects WHERE id = $1 RETURNING id", id);
}

void MarkLive(Transaction& tx, const Hash& id, uint64_t bytes) {
  tx.Run("UPDATE objects SET state = $2, bytes = $3 WHERE id = $1", id, ObjectState::kLive, bytes);
}

void MarkDead(Transaction& tx, const Hash& id) {
  tx.Run("UPDATE objects SET state = $2 WHERE id = $1", id, ObjectState::kDead);
}

void Tombstone(Transaction& tx, const Hash& id) {
  tx.Run("UPDATE objects SET state = $2, buried_ms = $3 WHERE id = $1 AND buried_ms = 0", id,
         ObjectState::kTombstoned, tx.now_ms());
}

void ExpireTombstonesBefore(Transaction& tx, int64_t tombstoned_ms) {
  tx.Run("UPDATE objects SET state = $1 WHERE state = $2 AND buried_ms < $3", ObjectState::kDead,
         ObjectState::kTombstoned, tombstoned_ms);
}

void AbandonAttempt(Transaction& tx, const Hash& id) {
  LockProjectOfObject(tx, id);
  KillAttempts(tx, "AND id = $3", id);
}

void AbandonSegment(Transaction& tx, const ObjectRow& row) {
  LockProjectOf(tx, row.checkpoint, LockMode::kShared);
  LockSegment(tx, row.checkpoint, row.number);
  KillAttempts(tx, "AND id = $3", row.id);
}

void AbandonAttemptsOf(Transaction& tx, const std::string& checkpoint) {
  LockProjectOf(tx, checkpoint, LockMode::kExclusive);
  KillAttempts(tx, "AND checkpoint = $3", checkpoint);
}

void AbandonAllAttempts(Transaction& tx, std::string_view spared_kind) {
  LockAllProjects(tx);
  KillAttempts(tx, "AND kind <> $3", spared_kind);
}

void AddReference(Transaction& tx, const std::string& checkpoint, const Hash& object) {
  tx.Run("INSERT INTO refs (checkpoint, object) VALUES ($1, $2) ON CONFLICT DO NOTHING", checkpoint,
         object);
}

Transaction::Later<std::string> AskForReferrers(Transaction& tx, const Hash& object) {
  return tx.Ask<std::string>("SELECT checkpoint FROM refs WHERE object = $1", object);
}

std::vector<Hash> ListSharedObjects(Transaction& tx, const std::string& checkpoint) {
  return tx.All<Hash>(R"sql(
SELECT object FROM refs AS own WHERE checkpoint = $1
  AND EXISTS (SELECT 1 FROM refs WHERE object = own.object AND checkpoint <> $1))sql",
                      checkpoint);
}

bool DropReferences(Transaction& tx, const std::string& checkpoint, uint32_t most) {
  LockProjectOf(tx, checkpoint, LockMode::kExclusive);
  auto first_object_kept = tx.Ask<std::string>(
      "SELECT object FROM refs WHERE checkpoint = $1 ORDER BY object LIMIT 1 OFFSET $2", checkpoint,
      most);
  const std::optional<uint32_t> first_segment_kept = tx.First<uint32_t>(
      "SELECT number FROM segments WHERE checkpoint = $1 ORDER BY number LIMIT 1 OFFSET $2",
      checkpoint, most);
  // Ids are in hex, so this sorts after all.
  constexpr const char* kAfterAll = "z";
  const std::string end = first_object_kept.First().value_or(kAfterAll);
  tx.Run(R"sql(
UPDATE objects SET state = $2
WHERE id IN (SELECT object FROM refs WHERE checkpoint = $1 AND object < $3)
  AND NOT EXISTS (SELECT 1 FROM refs WHERE object = objects.id AND refs.checkpoint <> $1))sql",
         checkpoint, ObjectState::kDead, end);
  tx.Run("DELETE FROM refs WHERE checkpoint = $1 AND object < $2", checkpoint, end);
  tx.Run("DELETE FROM segments WHERE checkpoint = $1 AND number < $2", checkpoint,
         first_segment_kept.value_or(UINT32_MAX));
  return end == kAfterAll && !first_segment_kept;
}

uint64_t BytesLeftBehindBy(Transaction& tx, std::span<const std::string> checkpoints,
                           bool trash_holds) {
  struct Held {
    Hash id;
    uint64_t bytes = 0;
    static auto Columns() {
      using Row = Held;
      return std::tuple(TK_COLUMN(id), TK_COLUMN(bytes));
    }
  };
  const std::set<std::string> leaving(checkpoints.begin(), checkpoints.end());
  std::set<Hash> seen;
  uint64_t total = 0;
  for (const std::string& checkpoint : checkpoints) {
    std::vector<std::pair<uint64_t, Transaction::Later<std::string>>> sizes_and_holders;
    for (const Held& held : tx.All<Held>(
             "SELECT id, bytes FROM refs JOIN objects ON id = object WHERE refs.checkpoint = $1",
             checkpoint)) {
      if (!seen.insert(held.id).second) continue;
      // If there are more holders than are leaving, one of them stays, so the query can stop there.
      sizes_and_holders.emplace_back(
          held.bytes,
          tx.Ask<std::string>("SELECT id FROM refs JOIN checkpoints ON id = checkpoint "
                              "WHERE object = $1 AND +state IN ($2, $3, $4) LIMIT $5",
                              held.id, CheckpointState::kUploading, CheckpointState::kCommitted,
                              trash_holds ? CheckpointState::kTrashed : CheckpointState::kCommitted,
                              leaving.size() + 1));
    }
    const auto is_leaving = [&](const std::string& id) { return leaving.contains(id); };
    for (auto& [bytes, holders] : sizes_and_holders) {
      if (std::ranges::all_of(holders.All(), is_leaving)) total += bytes;
    }
  }
  return total;
}

}  // namespace tensorkeep::server
