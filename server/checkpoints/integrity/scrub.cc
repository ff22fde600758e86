#include "server/checkpoints/integrity/scrub.h"

#include "server/checkpoints/integrity/verify.h"
#include "server/checkpoints/state/job_lease.h"

namespace tensorkeep::server {

Status Scrubber::Run() const {
  // Each part counts as at least this size, the cost of an open and a seek, so that small objects
  // are throttled too.
  constexpr uint64_t kLeastBytes = 64 * kKiB;
  const Settings& settings = store.settings();
  if (settings.scrub_every.count() == 0 || settings.scrub_bytes_per_second == 0) return OkStatus();
  int64_t due_before_ms = 0;
  TK_ASSIGN_OR_RETURN(
      const std::vector<std::string> due, store.catalog().Read([&](Transaction& tx) {
        due_before_ms = tx.now_ms() - std::chrono::milliseconds(settings.scrub_every).count();
        return ListCheckedBefore(tx, due_before_ms);
      }));

  Status first_error;
  for (const std::string& id : due) {
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<JobLease> lease, JobLease::Take(store, "scrub", id));
    TK_ASSIGN_OR_RETURN(
        const std::optional<CheckpointRow> before,
        store.catalog().Read([&](Transaction& tx) { return FindCheckpoint(tx, id); }));
    // Skip the checkpoint if another server is verifying it, or just has.
    if (!lease || !before || before->checked_ms >= due_before_ms) continue;

    uint64_t paid_for = 0;
    const StatusOr<CheckpointRow> row =
        CheckAndRecord(store, id, [&](const v1::VerifyResponse& part) -> Status {
          TK_RETURN_IF_ERROR(lease->KeepAlive());
          const uint64_t bytes = SaturatingSub(part.checked_bytes(), paid_for);
          paid_for += bytes;
          return pause(std::chrono::duration<double>(std::max(bytes, kLeastBytes)) /
                       settings.scrub_bytes_per_second);
        });
    if (absl::IsCancelled(row.status())) break;
    if (row.ok()) on_checked(*row);
    if (!absl::IsNotFound(row.status())) first_error.Update(row.status());
  }
  return first_error;
}

}  // namespace tensorkeep::server
