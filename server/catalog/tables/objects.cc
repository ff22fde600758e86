#include "server/catalog/tables/objects.h"

#include <algorithm>
#include <set>

#include "server/catalog/tables/checkpoints.h"

namespace tensorkeep::server {
namespace {

template <typename... Parameters>
void KillAttempts(Transaction& tx, std::string_view condition, const Parameters&... parameters) {
  tx.Run(fmt::format("UPDATE objects SET state = $1 WHERE state = $2 {}", condition),
         ObjectState::kDead, ObjectState::kWriting, parameters...);
}

}  // namespace

void InsertObject(Transaction& tx, const ObjectRow& row) { tx.Insert("objects", row); }

std::optional<ObjectRow> FindObject(Transaction& tx, const Hash& id) {
  return tx.First<ObjectRow>("SELECT * FROM objects WHERE id = $1", id);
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

bool RemoveObject(Transaction& tx, const Hash& id) {
  return tx.First<Hash>("DELETE FROM objects WHERE id = $1 RETURNING id", id).has_value();
}

void MarkLive(Transaction& tx, const ObjectRow& row, uint64_t bytes) {
  tx.Run("UPDATE objects SET state = $2, bytes = $3 WHERE id = $1", row.id, ObjectState::kLive,
         bytes);
  KillAttempts(tx, "AND checkpoint = $3 AND kind = $4 AND number = $5", row.checkpoint, row.kind,
               row.number);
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

void AbandonAttempt(Transaction& tx, const Hash& id) { KillAttempts(tx, "AND id = $3", id); }

void AbandonAttemptsOf(Transaction& tx, const std::string& checkpoint) {
  KillAttempts(tx, "AND checkpoint = $3", checkpoint);
}

void AbandonAllAttempts(Transaction& tx, std::string_view spared_kind) {
  KillAttempts(tx, "AND kind <> $3", spared_kind);
}

void AddReference(Transaction& tx, const std::string& checkpoint, const Hash& object) {
  tx.Run("INSERT INTO refs (checkpoint, object) VALUES ($1, $2) ON CONFLICT DO NOTHING", checkpoint,
         object);
}

std::vector<std::string> ListReferrers(Transaction& tx, const Hash& object) {
  return tx.All<std::string>("SELECT checkpoint FROM refs WHERE object = $1", object);
}

void DropReferences(Transaction& tx, const std::string& checkpoint) {
  tx.Run(
      "UPDATE objects SET state = $2 WHERE id IN (SELECT object FROM refs WHERE checkpoint = $1) "
      "AND NOT EXISTS (SELECT 1 FROM refs WHERE object = objects.id AND refs.checkpoint <> $1)",
      checkpoint, ObjectState::kDead);
  tx.Run("DELETE FROM refs WHERE checkpoint = $1", checkpoint);
  tx.Run("DELETE FROM segments WHERE checkpoint = $1", checkpoint);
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
    for (const Held& held : tx.All<Held>(
             "SELECT id, bytes FROM refs JOIN objects ON id = object WHERE refs.checkpoint = $1",
             checkpoint)) {
      if (!seen.insert(held.id).second) continue;
      // If there are more holders than are leaving, one of them stays, so the query can stop there.
      const std::vector<std::string> holders = tx.All<std::string>(
          "SELECT id FROM refs JOIN checkpoints ON id = checkpoint "
          "WHERE object = $1 AND +state IN ($2, $3, $4) LIMIT $5",
          held.id, CheckpointState::kUploading, CheckpointState::kCommitted,
          trash_holds ? CheckpointState::kTrashed : CheckpointState::kCommitted,
          leaving.size() + 1);
      if (std::ranges::all_of(holders, [&](const std::string& id) { return leaving.contains(id); }))
        total += held.bytes;
    }
  }
  return total;
}

void InsertSegment(Transaction& tx, const SegmentRow& row) { tx.Insert("segments", row); }

std::optional<SegmentRow> FindSegment(Transaction& tx, const std::string& checkpoint,
                                      uint32_t number) {
  return tx.First<SegmentRow>("SELECT * FROM segments WHERE checkpoint = $1 AND number = $2",
                              checkpoint, number);
}

std::vector<SegmentRow> ListSegments(Transaction& tx, const std::string& checkpoint) {
  return tx.All<SegmentRow>("SELECT * FROM segments WHERE checkpoint = $1 ORDER BY number",
                            checkpoint);
}

}  // namespace tensorkeep::server
