#include "server/checkpoints/manage/watch.h"

#include <algorithm>
#include <utility>

#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/watchers.h"
#include "server/checkpoints/lifecycle/watching.h"
#include "server/checkpoints/state/cursor.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {

namespace {

constexpr uint64_t kMostMissedNames = 1000;

// Returns the cursor of a watch that starts now.
Cursor StartOf(Transaction& tx, const Name& run, bool existing) {
  const std::optional<CheckpointRow> oldest =
      existing ? FindPublishedAfter(tx, run, 0) : std::nullopt;
  if (oldest) return {oldest->position - 1, SaturatingSub(oldest->commit_number, 1), tx.now_ms()};
  return Cursor::At(FindLastPublished(tx, run).value_or(CheckpointRow()));
}

void DescribeMissed(Transaction& tx, const Cursor& cursor, const CheckpointRow& next,
                    v1::WatchResponse& response) {
  std::vector<CheckpointRow> missed =
      ListPublishedBetween(tx, RunOf(next), cursor.position, next.position, kMostMissedNames);
  std::erase_if(missed, [&](const CheckpointRow& row) { return row.ended_ms < cursor.began_ms; });
  std::ranges::reverse(missed);
  for (const CheckpointRow& row : missed) response.add_missed(row.name());
  const uint64_t gap =
      cursor.began_ms > 0 ? 0 : SaturatingSub(next.commit_number, cursor.commit_number + 1);
  response.set_missed_count(std::max<uint64_t>(missed.size(), gap));
}

// Whether the catalog already has all that this call would write, as it does for most calls of a
// watcher that waits.
bool IsIdle(const Store& store, Transaction& tx, const Name& run, const std::string& id,
            const Cursor& cursor) {
  const std::optional<WatcherRow> known = FindWatcher(tx, id);
  const int64_t renew_after_ms = std::chrono::milliseconds(store.settings().lease).count() / 4;
  return known && known->position == cursor.position &&
         store.NewLeaseEnd(tx) - known->until_ms < renew_after_ms && !FindLease(tx, id) &&
         !FindPublishedAfter(tx, run, cursor.position);
}

void Advance(Store& store, Transaction& tx, const Name& run, const Cursor& cursor,
             v1::WatchResponse& response) {
  const std::string& id = response.lease_id();
  const bool had_checkpoint = FindLease(tx, id).has_value();
  PutWatcher(tx, {id, run.project, run.run, cursor.position, store.NewLeaseEnd(tx)});
  RemoveLease(tx, id);
  response.set_cursor(cursor.ToString());
  if (const std::optional<CheckpointRow> next = FindPublishedAfter(tx, run, cursor.position)) {
    PutLease(tx, id, next->id, store.NewLeaseEnd(tx));
    *response.mutable_checkpoint() = DescribeCheckpoint(tx, *next);
    Cursor after = Cursor::At(*next);
    if (std::cmp_less_equal(next->position, cursor.began_ms)) after.began_ms = cursor.began_ms;
    response.set_cursor(after.ToString());
    DescribeMissed(tx, cursor, *next, response);
  }
  if (!had_checkpoint) return;
  ReleaseWatched(store, tx, run);
  // That checkpoint may have been purged while the watcher held it.
  store.WakeCollector(tx);
}

}  // namespace

StatusOr<v1::WatchResponse> Watch(Store& store, const v1::WatchRequest& request) {
  TK_ASSIGN_OR_RETURN(const Name run, ParseRunName(request.name()));
  TK_RETURN_IF_ERROR(CheckRequestKey(request.key()));
  v1::WatchResponse response;
  const std::string key = request.key().empty() ? RandomHash().Hex() : request.key();
  response.set_lease_id(HashOf(AsBytes(fmt::format("watch:{} {}", run.RunName(), key))).Hex());
  response.set_lease_seconds(store.settings().lease.count());
  response.set_cursor(request.cursor());

  std::optional<Cursor> cursor;
  if (!request.cursor().empty()) {
    TK_ASSIGN_OR_RETURN(cursor, Cursor::Parse(request.cursor()));
    TK_ASSIGN_OR_RETURN(const bool is_idle, store.catalog().Read([&](Transaction& tx) {
      return IsIdle(store, tx, run, response.lease_id(), *cursor);
    }));
    if (is_idle) return response;
  }
  // Through the journal, so that no watcher is given a commit that a failover could still undo.
  TK_RETURN_IF_ERROR(store.journal().Write([&](Transaction& tx) {
    if (!cursor) {
      cursor = StartOf(tx, run, request.existing());
      // A retry of the first call must not start later than that call did.
      const std::optional<WatcherRow> known = FindWatcher(tx, response.lease_id());
      if (known && !request.existing()) {
        const auto first = ListPublishedBetween(tx, run, 0, known->position + 1, 1);
        cursor = Cursor::At(first.empty() ? CheckpointRow() : first[0]);
      }
    }
    Advance(store, tx, run, *cursor, response);
    return OkStatus();
  }));
  return response;
}

}  // namespace tensorkeep::server
