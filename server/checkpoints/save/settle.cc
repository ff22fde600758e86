#include "server/checkpoints/save/settle.h"

#include <algorithm>

#include "server/catalog/tables/objects.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/save/commit.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {
namespace {

// Returns the ids of unfinished commit records in the order in which their saves began, since each
// may expect the one before as the head.
std::vector<Hash> ListOpenRecords(Transaction& tx, Settling which) {
  std::vector<std::pair<uint64_t, Hash>> by_sequence;
  for (const ObjectRow& object : ListObjects(tx, ObjectState::kWriting)) {
    if (object.kind != kCommitKind) continue;
    const std::optional<CheckpointRow> upload = FindCheckpoint(tx, object.checkpoint);
    if (upload && (which == Settling::kAll || upload->lease_until_ms <= tx.now_ms()))
      by_sequence.emplace_back(upload->sequence, object.id);
  }
  std::ranges::sort(by_sequence);
  std::vector<Hash> ids(by_sequence.size());
  std::ranges::transform(by_sequence, ids.begin(), &std::pair<uint64_t, Hash>::second);
  return ids;
}

Status SettleCommit(Store& store, const Hash& record_id) {
  const StatusOr<CommitRecord> record =
      ReadCommitRecord(store.objects(), ObjectName(record_id, kCommitKind));
  Status finished = record.ok() ? FinishCommit(store, *record) : record.status();
  // The commit can never finish if its record is torn, or describes an incomplete upload.
  const bool is_hopeless =
      absl::IsDataLoss(finished) || (record.ok() && absl::IsFailedPrecondition(finished));
  if (!is_hopeless) return finished;
  return store.catalog().Write([&](Transaction& tx) { AbandonAttempt(tx, record_id); });
}

}  // namespace

Status SettleCommits(Store& store, Settling which) {
  TK_ASSIGN_OR_RETURN(const std::vector<Hash> records, store.catalog().Read([&](Transaction& tx) {
    return ListOpenRecords(tx, which);
  }));
  Status first_error;
  for (const Hash& id : records) first_error.Update(SettleCommit(store, id));
  return first_error;
}

}  // namespace tensorkeep::server
