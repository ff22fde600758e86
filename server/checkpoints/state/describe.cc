#include "server/checkpoints/state/describe.h"

#include "server/catalog/tables/labels.h"
#include "server/checkpoints/state/cursor.h"
#include "server/journal/entries.h"

namespace tensorkeep::server {

v1::CheckpointInfo DescribeCheckpoint(Transaction& tx, const CheckpointRow& row) {
  v1::CheckpointInfo info;
  info.set_id(row.id);
  info.set_name(row.name());
  info.set_digest(row.digest.Hex());
  info.set_logical_bytes(row.logical_bytes);
  info.set_stored_bytes(row.stored_bytes);
  info.set_blob_count(row.blob_count);
  info.set_committed_unix_ms(row.committed_ms.value_or(0));
  info.set_nan_count(row.nan_count);
  info.set_inf_count(row.inf_count);
  info.set_healthy(row.healthy());
  info.set_damaged(row.damaged());
  info.set_damage(row.damage);
  if (row.checked_ms > row.committed_ms) info.set_verified_unix_ms(row.checked_ms);
  info.set_marked_bad(row.marked_bad);
  info.set_superseded(row.superseded);
  info.set_lossy(row.lossy);
  if (row.has_new_inf()) info.set_new_inf_in(*row.new_inf_in);
  *info.mutable_origin() = OriginOf(tx, row);
  const bool committed = row.state == CheckpointState::kCommitted;
  for (const std::string& tag : (committed ? TagsOf : FormerTagsOf)(tx, row.id)) info.add_tags(tag);
  *info.mutable_metrics() = MetricMessagesOf(tx, row.id);
  info.set_cursor(Cursor::At(row).ToString());
  const std::optional<CheckpointRow> previous = FindPrevious(tx, row);
  if (previous && row.has_tensors && previous->digest == row.digest && row.remainder &&
      previous->remainder == row.remainder) {
    info.set_identical_to(previous->name());
  }
  return info;
}

}  // namespace tensorkeep::server
