#include "tests/faults/harness/run_driver.h"

#include <algorithm>

#include "core/format/objects.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

constexpr std::array kTags = {"release", "best"};

std::string PolicyText(const std::optional<v1::RetentionPolicy>& policy) {
  return policy ? "{" + policy->SerializeAsString() + "}" : "none";
}

}  // namespace

RunDriver::RunDriver(Node& node, Path objects, DamageLog& damage, int number, uint64_t seed)
    : node_(node),
      client_(node.client),
      objects_(std::move(objects)),
      damage_(damage),
      number_(number),
      run_(fmt::format("p/run{}", number)),
      random_(seed) {}

void RunDriver::Act() {
  using Self = RunDriver;
  constexpr std::array<Orders (Self::*)(), 22> kActions = {
      &Self::Push,        &Self::Push,     &Self::Push,    &Self::SaveJob,
      &Self::SaveJob,     &Self::SaveJob,  &Self::SaveJob, &Self::RestoreJob,
      &Self::RestoreJob,  &Self::Finish,   &Self::Finish,  &Self::Rollback,
      &Self::Delete,      &Self::Undelete, &Self::Tag,     &Self::Mark,
      &Self::Retain,      &Self::Retain,   &Self::Damage,  &Self::StartReading,
      &Self::StopReading, &Self::Contest};
  const uint64_t action = Pick(kActions.size());
  SCOPED_TRACE(fmt::format("action {} of RunDriver::Act's list", action));
  Check((this->*kActions[action])());
}

void RunDriver::StopAllReading() {
  while (!readers_.empty()) Check(StopReading());
}

void RunDriver::RaceTheLease() {
  racing_ = true;
  while (!uploads_.empty()) Check(Finish());
  racing_ = false;
}

uint64_t RunDriver::Pick(uint64_t count) { return Between(random_, 0, count - 1); }

const v1::CheckpointInfo* RunDriver::PickFrom(
    const std::map<std::string, v1::CheckpointInfo>& checkpoints) {
  // In the order of their saves, since ids differ from one replay to the next.
  std::map<uint64_t, const v1::CheckpointInfo*> in_order;
  for (const auto& [id, info] : checkpoints) in_order[state_.saved.at(id).order] = &info;
  if (in_order.empty()) return nullptr;
  return std::next(in_order.begin(), static_cast<int>(Pick(in_order.size())))->second;
}

std::string RunDriver::ById(const v1::CheckpointInfo& info) const {
  return NameById(run_, info.id());
}

// No two have the same number, so none share their weights.
Sample::Seed RunDriver::NewSeed() {
  const uint64_t number = (Pick(100) * 10'000 + ++begun_) * kRuns + number_;
  return {
      .number = static_cast<uint32_t>(number), .has_nan = Pick(3) == 0, .has_inf = Pick(5) == 0};
}

Orders RunDriver::Push() {
  const std::optional<uint64_t> step = Pick(2) == 0 ? std::optional(Pick(8)) : std::nullopt;
  return Begin(step, {.overwrite = Pick(2) == 0, .compress = Pick(2) == 0, .delta = Pick(2) == 0},
               nullptr);
}

Orders RunDriver::RestoreJob() {
  Job& job = jobs_[Pick(jobs_.size())];
  if (job.saving) return {};
  const v1::CheckpointInfo* const older = Pick(2) == 0 ? PickFrom(state_.listed) : nullptr;
  const auto point = client_.GetResumePoint(older != nullptr ? ById(*older) : run_);
  if (!point.ok()) {
    EXPECT_NE(MessageOf(point.status()).find("marked bad or damaged"), std::string::npos)
        << point.status();
    return {};
  }
  if (older == nullptr && point->has_checkpoint()) {
    const Saved& chosen = state_.saved.at(point->checkpoint().id());
    EXPECT_FALSE(chosen.damaged || chosen.marked_bad);
  }

  if (job.terms.id().empty() || Pick(2) == 0) {
    job = {};
    job.terms.set_id(RandomHash().Hex());
    job.terms.set_conditional(true);
    job.terms.set_abort_dead(true);
    if (Pick(2) == 0) job.terms.mutable_policy()->set_last(1 + Pick(3));
  }
  const bool whole = point->has_checkpoint() && Pick(4) != 0;
  job.terms.set_head(point->head());
  job.terms.set_branch_from(whole ? point->checkpoint().id() : "");
  job.terms.set_replace(whole ? v1::Job::REPLACE_ANY : v1::Job::REPLACE_OWN);
  job.terms.set_must_advance(!whole);
  job.step = point->has_checkpoint() ? state_.saved.at(point->checkpoint().id()).step : 0;
  job.overtaken = false;
  return {};
}

Orders RunDriver::SaveJob() {
  Job& job = jobs_[Pick(jobs_.size())];
  if (job.terms.id().empty() || (job.overtaken && Pick(3) != 0)) return RestoreJob();
  if (job.saving) return Finish();
  return Begin(job.step + Pick(2), {.job = job.terms}, &job);
}

Orders RunDriver::Begin(std::optional<uint64_t> step, SaveOptions options, Job* job) {
  const Sample::Seed seed = NewSeed();
  options.metrics["number"] = seed.number;
  StatusOr<Upload> upload = client_.Begin(step ? fmt::format("{}@{}", run_, *step) : run_,
                                          Sample(seed).source().manifest(), options);
  EXPECT_EQ(absl::IsAborted(upload.status()), job != nullptr && job->overtaken) << upload.status();
  if (!upload.ok()) {
    const bool may_be_taken = step && !options.overwrite;
    EXPECT_TRUE(absl::IsAborted(upload.status()) ||
                (may_be_taken && absl::IsAlreadyExists(upload.status())))
        << upload.status();
    return {};
  }
  if (job != nullptr) job->saving = true;
  uploads_.push_back({*std::move(upload),
                      {.seed = seed, .order = begun_, .job = job != nullptr ? job->terms.id() : ""},
                      options.overwrite,
                      job});
  return Pick(3) == 0 ? Orders() : Finish(std::prev(uploads_.end()));
}

Orders RunDriver::Finish() {
  return uploads_.empty()
             ? Orders()
             : Finish(std::next(uploads_.begin(), static_cast<int>(Pick(uploads_.size()))));
}

Orders RunDriver::Finish(std::list<OpenUpload>::iterator open) {
  const Sample sample(open->save.seed);
  const SaveOptions borrow = {.base = fmt::format("p/run{}", Pick(kRuns))};
  Status written = open->upload.Write(sample.source(), std::nullopt, borrow).status();
  if (absl::IsNotFound(written)) written = open->upload.Write(sample.source()).status();
  const StatusOr<v1::CheckpointInfo> committed = written.ok() ? open->upload.Commit() : written;

  const Status& status = committed.status();
  if (racing_ && absl::IsFailedPrecondition(status)) {
    EXPECT_TRUE(open->stopped_by_rollback || MessageOf(status).ends_with("its lease ran out"))
        << status;
  } else if (open->job != nullptr && open->job->overtaken) {
    EXPECT_TRUE(Fails(status, StatusCode::kAborted, "has changed under this job"));
  } else if (open->stopped_by_rollback) {
    EXPECT_TRUE(Fails(status, StatusCode::kFailedPrecondition, "aborted by a rollback"));
  } else {
    // Its step may have been taken meanwhile. Nothing else may end a live upload.
    EXPECT_TRUE(status.ok() || absl::IsAlreadyExists(status)) << status;
  }
  Orders orders = committed.ok() ? NoteCommit(*open, *committed) : Orders();
  if (open->job != nullptr) open->job->saving = false;
  uploads_.erase(open);
  return orders;
}

Orders RunDriver::NoteCommit(const OpenUpload& open, const v1::CheckpointInfo& info) {
  Saved save = open.save;
  save.step = Must(ParseName(info.name())).step;
  Orders orders = {.step = save.step, .replaces = open.overwrite};
  if (open.overwrite) orders.tags.insert(kTags.begin(), kTags.end());
  for (Job& job : jobs_) job.overtaken = &job != open.job;

  if (open.job != nullptr) {
    v1::Job& terms = open.job->terms;
    orders.replaces = true;
    if (terms.has_policy()) SetRule(state_.rules.jobs, terms.policy());
    terms.clear_policy();
    terms.clear_branch_from();
    terms.set_head(info.id());
    open.job->step = save.step;
  }
  // Inf has overflowed for sure if the run has a usable finite checkpoint from before it, and none
  // with Inf that counts as meant.
  bool follows_finite = false;
  bool follows_accepted_inf = false;
  for (const auto& [id, listed] : state_.listed) {
    const Saved& earlier = state_.saved.at(id);
    if (earlier.order > save.order || earlier.seed.has_nan != 0 || earlier.marked_bad) continue;
    follows_finite |= earlier.seed.has_inf == 0;
    follows_accepted_inf |= earlier.seed.has_inf != 0 && !earlier.overflowed;
  }
  // In the race with the leases, age may have removed what was last listed.
  save.overflowed = save.seed.has_inf != 0 && follows_finite && !follows_accepted_inf && !racing_;
  save.rules_version = state_.rules.version;
  state_.saved[info.id()] = save;
  return orders;
}

Orders RunDriver::Rollback() {
  const v1::CheckpointInfo* const target = PickFrom(state_.listed);
  if (target == nullptr) return {};
  EXPECT_OK(client_.Rollback(ById(*target)));
  EXPECT_EQ(Must(client_.List(run_ + "@latest"))[0].id(), target->id());
  for (Job& job : jobs_) job.overtaken = true;
  for (OpenUpload& open : uploads_)
    open.stopped_by_rollback |= open.save.order > state_.saved.at(target->id()).order;
  return {.rolled_back = true, .revises = true};
}

Orders RunDriver::Delete() {
  v1::DeleteRequest request;
  request.set_purge(Pick(4) == 0);
  const v1::CheckpointInfo* const doomed =
      PickFrom(request.purge() && Pick(2) == 0 ? state_.trash : state_.listed);
  if (doomed == nullptr) return {};
  request.set_name(ById(*doomed));
  EXPECT_OK(client_.Delete(request));
  Orders orders = {.revises = true};
  (request.purge() ? orders.purged : orders.deleted).insert(doomed->id());
  return orders;
}

Orders RunDriver::Undelete() {
  const v1::CheckpointInfo* const wanted = PickFrom(state_.trash);
  if (wanted == nullptr) return {};
  v1::UndeleteRequest request;
  request.set_name(ById(*wanted));
  request.set_overwrite(Pick(3) == 0);
  EXPECT_OK(client_.Undelete(request));
  Saved& saved = state_.saved.at(wanted->id());
  saved.undeleted = true;
  if (!saved.damaged) {
    EXPECT_EQ(Must(Sample::ReadAndCheck(client_, request.name())), saved.seed);
  }

  Orders orders = {.undeleted = {wanted->id()}, .revises = true};
  if (!request.overwrite()) return orders;
  orders.tags.insert(wanted->tags().begin(), wanted->tags().end());
  for (const auto& [id, info] : state_.listed) {
    if (info.name() != wanted->name() || info.superseded()) continue;
    orders.deleted.insert(id);
    for (Job& job : jobs_) job.overtaken = true;
  }
  return orders;
}

Orders RunDriver::Tag() {
  const v1::CheckpointInfo* const chosen = PickFrom(state_.listed);
  if (chosen == nullptr) return {};
  const std::string tag = kTags[Pick(kTags.size())];
  v1::LabelRequest request;
  request.set_name(ById(*chosen));
  *(std::ranges::count(chosen->tags(), tag) > 0 ? request.add_remove_tags()
                                                : request.add_add_tags()) = tag;
  EXPECT_OK(client_.Label(request));
  return {.tags = {tag}, .revises = true};
}

Orders RunDriver::Mark() {
  const v1::CheckpointInfo* const chosen = PickFrom(state_.listed);
  if (chosen == nullptr) return {};
  v1::LabelRequest request;
  request.set_name(ById(*chosen));
  request.set_marked_bad(Pick(3) != 0);
  EXPECT_OK(client_.Label(request));
  state_.saved.at(chosen->id()).marked_bad = request.marked_bad();
  // Vouching for one checkpoint may clear those after it.
  for (auto& [id, saved] : state_.saved) saved.overflowed &= request.marked_bad();
  return {.revises = true};
}

Orders RunDriver::Retain() {
  v1::RetainRequest request;
  request.set_scope(run_);
  if (Pick(6) == 0) {
    request.set_remove_policy(true);
    SetRule(state_.rules.jobs, std::nullopt);
  } else {
    v1::RetentionPolicy& policy = *request.mutable_policy();
    policy.set_last(Pick(3));
    if (Pick(3) == 0) policy.set_every(2 + Pick(3));
    if (Pick(4) == 0) policy.set_best(1);
    if (policy.best() > 0) policy.set_metric("number");
    if (Pick(6) == 0) policy.set_max_age_seconds(std::chrono::seconds(kMaxAge).count());
  }
  EXPECT_OK(client_.Retain(request));
  SetRule(state_.rules.operators,
          request.has_policy() ? std::optional(request.policy()) : std::nullopt);
  return {.revises = true};
}

void RunDriver::SetRule(std::optional<v1::RetentionPolicy>& rule,
                        const std::optional<v1::RetentionPolicy>& policy) {
  rule = policy;
  const std::string text = PolicyText(state_.rules.operators) + PolicyText(state_.rules.jobs);
  state_.rules.version =
      rules_versions_.try_emplace(text, rules_versions_.size() + 1).first->second;
}

Orders RunDriver::Damage() {
  const v1::CheckpointInfo* const victim = PickFrom(state_.listed);
  if (victim == nullptr) return {};
  Saved& saved = state_.saved.at(victim->id());
  if (saved.damaged || saved.readers > 0) return {};
  const auto segments = Must(node_.store.catalog().Read(
      [&](server::Transaction& tx) { return server::ListSegments(tx, victim->id()); }));
  damage_.Add(victim->id());
  // This byte is in the seed, which is never shared or the base of a delta.
  FlipBit(objects_ / ObjectName(segments.front().object, kSegmentKind), 10);
  saved.damaged = true;
  EXPECT_EQ(Must(client_.Verify(*victim)).damaged_blobs, std::vector<std::string>{"seed"});
  // At once, and not at some point within a later action.
  EXPECT_OK(server::SweepRun(node_.store, Must(ParseName(run_))));
  EXPECT_OK(client_.List(ById(*victim))) << "its damage removed it";
  return {.revises = true};
}

// It reads on, now and then, whatever becomes of the name.
Orders RunDriver::StartReading() {
  const v1::CheckpointInfo* const chosen = PickFrom(state_.listed);
  if (chosen == nullptr || state_.saved.at(chosen->id()).damaged) return {};
  Saved& saved = state_.saved.at(chosen->id());
  Reader& reader = readers_.emplace_back(Must(client_.Open(ById(*chosen))));
  ++saved.readers;
  reader.reading =
      std::async(std::launch::async, [&checkpoint = *reader.checkpoint, seed = saved.seed,
                                      released = reader.released.get_future()] {
        for (bool last = false; !last;) {
          last = released.wait_for(std::chrono::milliseconds(30)) == std::future_status::ready;
          EXPECT_EQ(Must(Sample::ReadAndCheck(checkpoint)), seed);
        }
      });
  return {};
}

Orders RunDriver::StopReading() {
  if (readers_.empty()) return {};
  readers_.front().released.set_value();
  readers_.front().reading.get();
  --state_.saved.at(readers_.front().checkpoint->info().id()).readers;
  readers_.pop_front();
  return {};
}

// All drivers overwrite one name at once.
Orders RunDriver::Contest() {
  const Status saved =
      client_.Save("p/contested@1", Sample(NewSeed()).source(), {.overwrite = true}).status();
  if (!saved.ok()) {
    EXPECT_TRUE(Fails(saved, StatusCode::kAlreadyExists, "began after this one"));
  }
  EXPECT_OK(Sample::ReadAndCheck(client_, "p/contested"));
  return {};
}

void RunDriver::Refresh() {
  state_.listed.clear();
  state_.trash.clear();
  for (const v1::CheckpointInfo& info : Must(client_.List(run_ + "@")))
    state_.listed[info.id()] = info;
  for (const v1::CheckpointInfo& info : Must(client_.ListDeleted(run_ + "@"))) {
    state_.trash[info.id()] = info;
    // Background work may have removed it between the two lists.
    state_.listed.erase(info.id());
  }
}

void RunDriver::Check(const Orders& orders) {
  Refresh();
  EXPECT_OK(CheckPromises(checked_, orders, state_));
  checked_ = state_;
  if (!racing_) CheckNames();
}

void RunDriver::CheckNames() const {
  std::set<uint64_t> steps;
  std::map<uint64_t, std::string> line;
  for (const auto& [id, info] : state_.listed) {
    if (info.superseded()) continue;
    EXPECT_TRUE(steps.insert(state_.saved.at(id).step).second)
        << "two have the name " << info.name();
    line[state_.saved.at(id).order] = id;
  }
  const auto latest = client_.List(run_ + "@latest");
  EXPECT_EQ(latest.ok() ? latest->front().id() : "", line.empty() ? "" : line.rbegin()->second);

  uint64_t healthy_order = 0;
  if (const auto healthy = client_.Open(run_ + "@healthy"); healthy.ok()) {
    const Saved& saved = state_.saved.at((*healthy)->info().id());
    EXPECT_FALSE(saved.seed.has_nan != 0 || saved.overflowed || saved.marked_bad || saved.damaged)
        << (*healthy)->info().name();
    EXPECT_EQ(Sample::ReadAndCheck(**healthy).value_or(Sample::Seed()), saved.seed);
    healthy_order = saved.order;
  }
  for (const auto& [order, id] : line) {
    const Saved& saved = state_.saved.at(id);
    const bool flawless =
        saved.seed.has_nan == 0 && saved.seed.has_inf == 0 && !saved.marked_bad && !saved.damaged;
    EXPECT_FALSE(flawless && order > healthy_order) << "@healthy passes over step " << saved.step;
  }
}

}  // namespace tensorkeep
