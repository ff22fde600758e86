#include "server/checkpoints/save/place.h"

#include "server/catalog/tables/history.h"
#include "server/checkpoints/lifecycle/branches.h"

namespace tensorkeep::server {
namespace {

bool MayReplace(const CheckpointRow& upload, const v1::Job& terms, const CheckpointRow& holder) {
  const bool own = !upload.job.empty() && holder.job == upload.job;
  return upload.overwrite || terms.replace() == v1::Job::REPLACE_ANY ||
         (own && terms.replace() == v1::Job::REPLACE_OWN);
}

Status NameIsTaken(const Name& name) {
  return Error(StatusCode::kAlreadyExists,
               "{} already exists; choose another version, or overwrite it", name.ToString());
}

Status CheckAdvances(Transaction& tx, const CheckpointRow& upload, bool step_is_taken) {
  const std::optional<uint64_t> highest =
      HighestStep(tx, RunOf(upload), CheckpointState::kCommitted);
  if (!highest || upload.step > *highest) return OkStatus();
  return Error(StatusCode::kAlreadyExists,
               "{} {}the run has reached step {}, and this job has not restored the whole of any "
               "of its checkpoints; "
               "restore one to go on from it, give a new run a new name, or overwrite",
               upload.name(), step_is_taken ? "already exists: " : "is refused: ", *highest);
}

}  // namespace

Status CheckNoConflict(Transaction& tx, const CheckpointRow& upload, const v1::Job& terms) {
  if (!terms.conditional()) return OkStatus();
  const std::optional<HeadRow> head = FindHead(tx, RunOf(upload));
  if (!head || head->head == terms.head() || head->job == upload.job) return OkStatus();
  return Error(
      StatusCode::kAborted,
      "{} has changed under this job: {}; restore it to go on from there, or save under a new name",
      RunOf(upload).RunName(), head->description);
}

uint64_t TakeBranch(Transaction& tx, const CheckpointRow& upload, const v1::Job& terms) {
  if (terms.branch_from().empty()) return 0;
  // The job has already branched, in a commit whose response it never received.
  const std::optional<HeadRow> head = FindHead(tx, RunOf(upload));
  if (head && head->job == upload.job && head->head != terms.head()) return 0;

  // The row outlasts the checkpoint's deletion, and only its place in the run matters.
  const std::optional<CheckpointRow> base = FindCheckpoint(tx, terms.branch_from());
  if (!base || !base->committed_ms || RunOf(*base).RunName() != RunOf(upload).RunName()) return 0;
  return GoBackTo(tx, *base, upload.sequence - 1);
}

StatusOr<uint64_t> NextStep(Transaction& tx, const Name& run, const v1::BeginRequest& request) {
  std::optional<uint64_t> highest = HighestStep(tx, run, CheckpointState::kCommitted);
  // A conditional save and another upload cannot both commit, so it need not skip the steps of
  // other uploads.
  if (!request.job().conditional())
    highest = std::max(highest, HighestStep(tx, run, CheckpointState::kUploading));
  const uint64_t first = request.has_first_step() ? request.first_step() : 1;
  const uint64_t step = highest ? *highest + 1 : first;
  if (static_cast<int64_t>(step) < 0)
    return Invalid("{} has no next step; name one", run.RunName());
  return step;
}

StatusOr<std::optional<CheckpointRow>> CheckPlace(Transaction& tx, const CheckpointRow& upload,
                                                  const v1::Job& terms) {
  const Name by_step = {upload.project, upload.run, Name::Version::kStep, upload.step};
  const Name by_tag = {upload.project, upload.run, Name::Version::kTag, 0, upload.tag};
  std::optional<CheckpointRow> holder = ResolveName(tx, by_step);
  if (holder && holder->superseded) holder.reset();

  const bool replaces = holder && MayReplace(upload, terms, *holder);
  if (terms.must_advance() && !upload.overwrite && !replaces)
    TK_RETURN_IF_ERROR(CheckAdvances(tx, upload, holder.has_value()));
  if (holder && !replaces) return NameIsTaken(by_step);
  if (!upload.tag.empty() && !upload.overwrite && ResolveName(tx, by_tag))
    return NameIsTaken(by_tag);
  if (holder && holder->sequence > upload.sequence) {
    return Error(StatusCode::kAlreadyExists, "{} was taken by a save that began after this one",
                 holder->name());
  }
  return holder;
}

}  // namespace tensorkeep::server
