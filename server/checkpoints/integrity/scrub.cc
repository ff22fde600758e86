#include "server/checkpoints/integrity/scrub.h"

#include "server/catalog/tables/objects.h"
#include "server/checkpoints/integrity/verify.h"
#include "server/checkpoints/state/job_lease.h"

namespace tensorkeep::server {
namespace {

// Returns `first`, and the checkpoints that share objects with it or with one another, and adds
// those objects to `holders`. Once they have been scrubbed together, they also fall due together.
std::vector<CheckpointRow> ListSharers(Transaction& tx, const CheckpointRow& first,
                                       std::set<Hash>& holders) {
  std::vector<CheckpointRow> group = {first};
  std::set<std::string> seen = {first.id};
  for (size_t next = 0; next < group.size(); ++next) {
    std::vector<Transaction::Later<std::string>> referrers;
    for (const Hash& object : ListSharedObjects(tx, group[next].id)) {
      if (holders.insert(object).second) referrers.push_back(AskForReferrers(tx, object));
    }
    for (Transaction::Later<std::string>& of_object : referrers) {
      for (const std::string& id : of_object.All()) {
        if (!seen.insert(id).second) continue;
        std::optional<CheckpointRow> row = FindCheckpoint(tx, id);
        if (row && row->state == CheckpointState::kCommitted) group.push_back(*std::move(row));
      }
    }
  }
  return group;
}

StatusOr<CheckpointRow> CheckAtPace(const Scrubber& scrubber, JobLease& lease,
                                    const std::string& id, SharedChunks& shared) {
  // Each part counts as at least this size, the cost of an open and a seek, so that small objects
  // are throttled too.
  constexpr uint64_t kLeastBytes = 64 * kKiB;
  uint64_t paid_for = 0;
  shared.skipped_bytes = 0;
  return CheckAndRecord(scrubber.store, id, shared, [&](const v1::VerifyResponse& part) -> Status {
    TK_RETURN_IF_ERROR(lease.KeepAlive());
    const uint64_t bytes = SaturatingSub(part.checked_bytes(), shared.skipped_bytes + paid_for);
    paid_for += bytes;
    return scrubber.pause(std::chrono::duration<double>(std::max(bytes, kLeastBytes)) /
                          scrubber.store.settings().scrub_bytes_per_second);
  });
}

// Scrubs a checkpoint that was due, with all that share its chunks. Returns the first error.
Status ScrubWithSharers(const Scrubber& scrubber, const std::string& id, int64_t due_before_ms) {
  Store& store = scrubber.store;
  const auto find = [&](Transaction& tx) { return FindCheckpoint(tx, id); };
  TK_ASSIGN_OR_RETURN(const std::optional<CheckpointRow> listed, store.catalog().Read(find));
  if (!listed || listed->checked_ms >= due_before_ms) return OkStatus();
  // Only checkpoints of one project share chunks. Skip this one if another server is at work there.
  TK_ASSIGN_OR_RETURN(const auto lease, JobLease::Take(store, "scrub", listed->project));
  if (!lease) return OkStatus();

  SharedChunks shared;
  TK_ASSIGN_OR_RETURN(const auto group, store.catalog().Read([&](Transaction& tx) {
    const std::optional<CheckpointRow> row = find(tx);
    return row && row->checked_ms < due_before_ms ? ListSharers(tx, *row, shared.holders)
                                                  : std::vector<CheckpointRow>();
  }));
  // A scrub that was interrupted does not start over.
  const int64_t recent_ms =
      due_before_ms + std::chrono::milliseconds(store.settings().scrub_every).count() / 2;
  Status first_error;
  for (const CheckpointRow& member : group) {
    if (member.checked_ms > std::max(recent_ms, member.committed_ms.value_or(0))) continue;
    const StatusOr<CheckpointRow> row = CheckAtPace(scrubber, *lease, member.id, shared);
    if (absl::IsCancelled(row.status())) return row.status();
    if (row.ok()) scrubber.on_checked(*row);
    if (!absl::IsNotFound(row.status())) first_error.Update(row.status());
  }
  return first_error;
}

}  // namespace

Status Scrubber::Run() const {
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
    const Status scrubbed = ScrubWithSharers(*this, id, due_before_ms);
    if (absl::IsCancelled(scrubbed)) break;
    first_error.Update(scrubbed);
  }
  return first_error;
}

}  // namespace tensorkeep::server
