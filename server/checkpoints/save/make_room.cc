#include "server/checkpoints/save/make_room.h"

#include <algorithm>
#include <thread>

#include "core/base/quantity.h"
#include "core/wire/busy.h"
#include "server/catalog/tables/job_leases.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/lifecycle/trash.h"
#include "server/checkpoints/lifecycle/watching.h"
#include "server/checkpoints/state/job_lease.h"

namespace tensorkeep::server {
namespace {

constexpr int64_t kEvenIfAlive = INT64_MAX;

// Aborts the run's uploads that have not been heard from after that time. Returns how many.
int AbortSilent(Store& store, Transaction& tx, const Name& run, int64_t since_ms) {
  int count = 0;
  for (const CheckpointRow& other : ListRun(tx, run, CheckpointState::kUploading)) {
    if (other.heard_ms > since_ms || (since_ms != kEvenIfAlive && HasOpenCommit(tx, other)))
      continue;
    AbortUpload(store, tx, other, "aborted by a newer save of its run");
    ++count;
  }
  return count;
}

class RoomMaker {
 public:
  RoomMaker(Store& store, const CheckpointRow& upload, const v1::BeginRequest& request)
      : store_(store), upload_(upload), run_(RunOf(upload)), request_(request) {}

  Status Run() {
    // The deadline uses this process's clock, in case the catalog's stands still or goes back.
    const auto deadline = std::chrono::steady_clock::now() + kDeadAfter + std::chrono::seconds(2);
    while (true) {
      bool worth_waiting = false;
      Status made = store_.catalog().Write([&](Transaction& tx) -> Status {
        if (!started_ms_) started_ms_ = tx.now_ms();
        TK_ASSIGN_OR_RETURN(const bool enough, Reclaim(tx));
        if (enough) return CheckNoBackupHolds(tx);
        worth_waiting = std::chrono::steady_clock::now() < deadline && WouldFitIfSilentOnesDie(tx);
        TK_RETURN_IF_ERROR(worth_waiting ? OkStatus() : ApplyJobPolicyEarly(tx));
        TK_RETURN_IF_ERROR(CheckFits(store_, tx, upload_, Reclaiming::kGarbage));
        return CheckNoBackupHolds(tx);
      });
      if (!absl::IsResourceExhausted(made)) return made;
      if (!worth_waiting) return WithRetentionReasons(made);
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
    }
  }

 private:
  // Returns whether the upload now fits.
  StatusOr<bool> Reclaim(Transaction& tx) {
    AbortOtherUploads(store_, tx, run_, request_);
    if (const Policies policies = Policies::Of(tx, run_); policies.can_remove())
      EnforceVerdicts(store_, tx, JudgeRun(store_, tx, run_, policies), RetentionTrigger::kProgress,
                      upload_.id);
    TK_ASSIGN_OR_RETURN(Shortfall shortfall, EmptyTrashAsNeeded(tx));
    if (!shortfall.any()) return true;
    for (const auto& [row, cause] : ListOnlyAwaited(store_, tx)) {
      if (row.project != run_.project && shortfall.shared_bytes == 0) continue;
      Remove(store_, tx, row, cause, upload_.id);
      TK_ASSIGN_OR_RETURN(shortfall, EmptyTrashAsNeeded(tx));
      if (!shortfall.any()) return true;
    }
    return false;
  }

  // Returns what the upload still lacks.
  StatusOr<Shortfall> EmptyTrashAsNeeded(Transaction& tx) {
    TK_ASSIGN_OR_RETURN(const Space space, Space::Measure(store_, tx, Reclaiming::kGarbage));
    const Shortfall shortfall =
        space.ShortfallOf(GetProject(tx, run_.project), upload_.reserved_bytes);
    return PurgeOldestTrash(store_, tx, run_.project, shortfall);
  }

  // Nothing may be removed for space that the collector cannot free yet. The error is "busy", which
  // clients retry.
  Status CheckNoBackupHolds(Transaction& tx) {
    TK_ASSIGN_OR_RETURN(const Space space, Space::Measure(store_, tx, Reclaiming::kNothing));
    const Shortfall shortfall =
        space.ShortfallOf(GetProject(tx, run_.project), upload_.reserved_bytes);
    const auto is_held = [&](const ObjectRow& object) {
      return (shortfall.shared_bytes > 0 || object.project == run_.project) &&
             store_.pins().IsHeld(object.id);
    };
    if (!shortfall.any() ||
        !(IsJobLeaseHeld(tx, kBackupJob) || std::ranges::any_of(ListGarbageObjects(tx), is_held)))
      return OkStatus();
    return wire::Busy(upload_.name() + " fits once a backup has let go of its room");
  }

  // Appends what retention keeps, and why, to the error. A user who has set a policy expects it to
  // make room.
  Status WithRetentionReasons(const Status& refusal) const {
    constexpr size_t kMostNamed = 6;
    const auto verdicts = store_.catalog().Read([&](Transaction& tx) {
      const Policies policies = Policies::Of(tx, run_);
      return policies.can_remove() ? JudgeRun(store_, tx, run_, policies) : std::vector<Verdict>();
    });
    if (!verdicts.ok() || verdicts->empty()) return refusal;
    std::string kept;
    for (const Verdict& verdict :
         std::span(*verdicts).first(std::min(kMostNamed, verdicts->size()))) {
      if (!verdict.kept_because.empty())
        kept += fmt::format("{}@{} ({})", kept.empty() ? "" : ", ", verdict.row.step,
                            verdict.kept_because);
    }
    return Error(refusal.code(), "{}. Retention keeps {}{}", MessageOf(refusal), kept,
                 verdicts->size() > kMostNamed ? ", and more" : "");
  }

  bool WouldFitIfSilentOnesDie(Transaction& tx) {
    return request_.job().abort_dead() && tx.Rehearse([&] {
      return AbortSilent(store_, tx, run_, *started_ms_) > 0 && ApplyJobPolicyEarly(tx).ok() &&
             CheckFits(store_, tx, upload_, Reclaiming::kGarbage).ok();
    });
  }

  // Removes what the job's new policy would remove at the commit: the oldest first, and no more
  // than the upload needs.
  Status ApplyJobPolicyEarly(Transaction& tx) {
    if (!request_.job().has_policy()) return OkStatus();
    Policies policies = {FindPolicy(tx, PolicyOwner::kOperator, run_)};
    TK_ASSIGN_OR_RETURN(policies.jobs, ParsePolicy(request_.job().policy()));
    for (const Verdict& verdict : JudgeRun(store_, tx, run_, policies)) {
      const bool may_go =
          verdict.kept_because.empty() || verdict.protection == Protection::kAwaited;
      if (!may_go || verdict.row.id == request_.job().branch_from()) continue;
      TK_ASSIGN_OR_RETURN(const Shortfall shortfall, EmptyTrashAsNeeded(tx));
      if (!shortfall.any()) return OkStatus();
      Remove(store_, tx, verdict.row, Cause::kRetention, upload_.id);
    }
    return EmptyTrashAsNeeded(tx).status();
  }

  Store& store_;
  const CheckpointRow& upload_;
  const Name run_;
  const v1::BeginRequest& request_;
  // An upload that is heard from after this is alive.
  std::optional<int64_t> started_ms_;
};

}  // namespace

void AbortOtherUploads(Store& store, Transaction& tx, const Name& run,
                       const v1::BeginRequest& request) {
  if (request.abort_older()) AbortSilent(store, tx, run, kEvenIfAlive);
  if (!request.job().abort_dead()) return;
  const int64_t watched_since_ms = store.WatchedSinceMs(tx);
  const int64_t cutoff_ms = tx.now_ms() - kDeadAfter.count();
  if (watched_since_ms <= cutoff_ms) AbortSilent(store, tx, run, cutoff_ms);
  for (CheckpointRow other : ListRun(tx, run, CheckpointState::kUploading)) {
    const int64_t dead_ms = std::max(other.heard_ms, watched_since_ms) + kDeadAfter.count();
    other.lease_until_ms = std::min(other.lease_until_ms, dead_ms);
    UpdateCheckpoint(tx, other, &CheckpointRow::lease_until_ms);
  }
}

Status CheckFits(Store& store, Transaction& tx, const CheckpointRow& upload,
                 Reclaiming reclaiming) {
  TK_ASSIGN_OR_RETURN(const Space space, Space::Measure(store, tx, reclaiming));
  const Room room = space.RoomFor(GetProject(tx, upload.project));
  if (upload.reserved_bytes <= room.available_bytes) return OkStatus();
  return Error(StatusCode::kResourceExhausted,
               "{} does not fit: it needs {}, and {} is available under {}; delete checkpoints "
               "or make more room",
               upload.name(), FormatExactSize(upload.reserved_bytes),
               FormatExactSize(room.available_bytes), room.limited_by);
}

Status MakeRoom(Store& store, const CheckpointRow& upload, const v1::BeginRequest& request) {
  return RoomMaker(store, upload, request).Run();
}

}  // namespace tensorkeep::server
