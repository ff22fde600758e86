#include "server/checkpoints/lifecycle/health.h"

#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/stored/new_inf.h"

namespace tensorkeep::server {
namespace {

Status AssessOne(Store& store, const std::string& id, const std::string& request_key) {
  std::optional<CheckpointRow> row;
  std::optional<CheckpointRow> last_healthy;
  std::vector<SegmentRow> segments;
  TK_RETURN_IF_ERROR(store.catalog().Read([&](Transaction& tx) {
    row = FindCheckpoint(tx, id);
    if (row) last_healthy = FindLastHealthyIfSound(tx, RunOf(*row), row->sequence);
    segments = ListSegments(tx, id);
  }));
  if (!row) return OkStatus();
  TK_ASSIGN_OR_RETURN(const std::string tensor, FindNewInf(store, *row, segments, last_healthy));

  return store.catalog().Write([&](Transaction& tx) {
    row = FindCheckpoint(tx, id);
    if (!row || row->state != CheckpointState::kCommitted) return;
    const bool was_healthy = row->healthy();
    row->new_inf_in = tensor;
    UpdateCheckpoint(tx, *row, &CheckpointRow::new_inf_in);
    if (row->healthy() && !was_healthy)
      ApplyRetention(store, tx, RunOf(*row), RetentionTrigger::kOrder, request_key);
  });
}

}  // namespace

Status AssessNewInf(Store& store, std::span<const std::string> ids,
                    const std::string& request_key) {
  for (const std::string& id : ids) {
    const Status assessed = AssessOne(store, id, request_key);
    if (!absl::IsDataLoss(assessed)) TK_RETURN_IF_ERROR(assessed);
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
