#include "tests/faults/harness/scenarios.h"

#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/lifecycle/trash.h"
#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/journal/compaction.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

std::unique_ptr<Rig> EmptyDisk() { return std::make_unique<Rig>(); }

// The second and third borrow a segment from the first.
std::unique_ptr<Rig> ThreeCheckpoints() {
  std::unique_ptr<Rig> rig = EmptyDisk();
  Must(rig->Start());
  for (const uint32_t step : {1, 2, 3}) Must(rig->Save(fmt::format("p/kept@{}", step), {step}));
  return rig;
}

// The weights of the second and third are deltas from the first's.
std::unique_ptr<Rig> ThreeWithDeltas() {
  std::unique_ptr<Rig> rig = EmptyDisk();
  Must(rig->Start());
  for (const uint32_t step : {1, 2, 3})
    Must(rig->Save(fmt::format("p/kept@{}", step), {step}, {.delta = true}));
  return rig;
}

// Sends a step as its difference from the third, and then purges all that it builds on.
Status SaveDeltaAndPurgeBases(Rig& rig) {
  const Sample third({3});
  const auto previous = std::make_shared<MemorySource>(third.source());
  TK_RETURN_IF_ERROR(rig.Save("p/kept@4", {4}, {.delta = true, .previous = previous}));
  for (const char* name : {"p/kept@1", "p/kept@2", "p/kept@3"}) TK_RETURN_IF_ERROR(rig.Purge(name));
  return OkStatus();
}

// With the first two in the trash, and no room for a fourth.
std::unique_ptr<Rig> FullTrash() {
  std::unique_ptr<Rig> rig = ThreeCheckpoints();
  for (const char* name : {"p/kept@1", "p/kept@2"}) Must(rig->Delete(name));
  v1::ConfigureProjectRequest quota;
  quota.set_project("p");
  const uint64_t needed =
      Must(rig->client().Estimate("", Sample({4}).source().manifest())).total().max_stored_bytes();
  quota.set_quota_bytes(Must(rig->client().GetUsage("p")).projects(0).usage().stored_bytes() +
                        needed - 1);
  Must(rig->client().ConfigureProject(quota));
  return rig;
}

// A job goes back to the first checkpoint, and saves the second step again.
Status Branch(Rig& rig) {
  TK_ASSIGN_OR_RETURN(const auto point, rig.client().GetResumePoint("p/kept@1"));
  v1::Job job;
  job.set_id("job");
  job.set_conditional(true);
  job.set_head(point.head());
  job.set_branch_from(point.checkpoint().id());
  rig.ledger.recoverable = {{2}, {3}};
  return rig.Save("p/kept@2", {4}, {.job = job});
}

Status KeepLast(Rig& rig, uint64_t count) {
  v1::RetainRequest request;
  request.set_scope("p/kept");
  request.mutable_policy()->set_last(count);
  return rig.client().Retain(request).status();
}

Status Tag(const Rig& rig, const std::string& name, const std::string& tag) {
  v1::LabelRequest request;
  request.set_name(name);
  request.add_add_tags(tag);
  return rig.client().Label(request).status();
}

std::unique_ptr<Rig> TaggedWithAToken() {
  std::unique_ptr<Rig> rig = ThreeCheckpoints();
  Must(Tag(*rig, "p/kept@1", "best"));
  v1::Grant grant;
  grant.set_project("p");
  grant.set_right(v1::RIGHT_READ);
  Must(rig->client().CreateToken("job", {grant}));
  rig->ledger.labels = {"best=1 token=job"};
  return rig;
}

Status ChangeEachKindOfLabel(Rig& rig) {
  const Client& client = rig.client();
  TK_RETURN_IF_ERROR(rig.Relabel("best=2 token=job", [&] { return Tag(rig, "p/kept@2", "best"); }));
  TK_ASSIGN_OR_RETURN(const std::vector<v1::TokenInfo> tokens, client.ListTokens());
  TK_RETURN_IF_ERROR(
      rig.Relabel("best=2", [&] { return client.RevokeToken(tokens[0].id()).status(); }));
  v1::LabelRequest label;
  label.set_name("p/kept@3");
  label.set_marked_bad(true);
  label.add_metrics()->set_name("loss");
  TK_RETURN_IF_ERROR(
      rig.Relabel("best=2 loss@3=0 bad=3", [&] { return client.Label(label).status(); }));
  const std::string rolled_back = "best=2 loss@3=0 bad=3 superseded=3";
  TK_RETURN_IF_ERROR(
      rig.Relabel(rolled_back, [&] { return client.Rollback("p/kept@2").status(); }));
  v1::ConfigureProjectRequest quota;
  quota.set_project("p");
  quota.set_quota_bytes(kTiB);
  TK_RETURN_IF_ERROR(
      rig.Relabel(rolled_back + " quota", [&] { return client.ConfigureProject(quota).status(); }));
  v1::RetainRequest policy;
  policy.set_scope("p/");
  policy.mutable_policy()->set_last(9);
  return rig.Relabel(rolled_back + " quota policy", [&] { return client.Retain(policy).status(); });
}

// The next change makes the journal merge its records.
std::unique_ptr<Rig> FullJournal() {
  std::unique_ptr<Rig> rig = TaggedWithAToken();
  while (Must(rig->disk->List(kStorePath / "journal")).size() < server::kRecordsBeforeMerge)
    Must(Tag(*rig, "p/kept@1", "best"));
  return rig;
}

Status LeaveAnUpload(Rig& rig) {
  const Sample sample({9});
  TK_ASSIGN_OR_RETURN(Upload upload, rig.client().Begin("p/kept@9", sample.source().manifest()));
  upload.Detach();
  return upload.Write(sample.source()).status();
}

// With an open upload, a segment half written, and a deletion that is logged but not yet synced.
std::unique_ptr<Rig> Killed() {
  const std::unique_ptr<Rig> rig = ThreeCheckpoints();
  Must(LeaveAnUpload(*rig));
  std::unique_ptr<Rig> killed;
  const auto kill_at_log_sync = [&](std::string_view operation, const Path& path) {
    if (!killed && operation == "sync" && path.extension() == ".db-wal")
      killed = std::make_unique<Rig>(rig->disk->AfterKill(), rig->ledger);
    return OkStatus();
  };
  // From here on nothing is cleaned up, so the failed write's row and file stay.
  rig->os.SetHook([failing = false](std::string_view operation, const Path& path) mutable {
    failing |= operation == "sync" && path.extension() == ".segment";
    return failing ? Error(StatusCode::kInternal, "injected") : OkStatus();
  });
  rig->Save("p/other@1", {8}).IgnoreError();
  rig->os.SetHook(kill_at_log_sync);
  Must(rig->Purge("p/kept@1"));
  rig->os.SetHook(nullptr);
  return killed;
}

// Killed after the log failed to sync a purge, which the next process can read all the same.
std::unique_ptr<Rig> KilledAfterAFailedSync() {
  const std::unique_ptr<Rig> rig = ThreeCheckpoints();
  rig->os.SetHook([&](std::string_view operation, const Path& path) {
    if (operation != "sync" || path.extension() != ".db-wal") return OkStatus();
    rig->disk->ForgetUnsyncedWrites(path);
    return Error(StatusCode::kInternal, "injected");
  });
  rig->Purge("p/kept@1").IgnoreError();
  rig->os.SetHook(nullptr);
  return std::make_unique<Rig>(rig->disk->AfterKill(), rig->ledger);
}

}  // namespace

std::vector<Scenario> AllScenarios() {
  return {
      {"FirstStart", EmptyDisk,
       [](Rig& rig) -> Status {
         TK_RETURN_IF_ERROR(rig.Start());
         return rig.Save("p/first@1", {1});
       }},
      {"Save", ThreeCheckpoints, [](Rig& rig) { return rig.Save("p/kept@4", {4}); }},
      {"LargeSave", ThreeCheckpoints,
       [](Rig& rig) {
         return rig.Save("p/large@1", {.number = 4, .weights_bytes = 4 * kMiB + 1});
       }},
      {"Deltas", ThreeWithDeltas, SaveDeltaAndPurgeBases},
      {"Overwrite", ThreeCheckpoints,
       [](Rig& rig) {
         rig.ledger.recoverable = {{1}};
         return rig.Save("p/kept@1", {4}, {.overwrite = true});
       }},
      {"Branch", ThreeCheckpoints, Branch},
      {"Labels", TaggedWithAToken, ChangeEachKindOfLabel},
      {"Merge", FullJournal,
       [](Rig& rig) {
         return rig.Relabel("best=2 token=job", [&] { return Tag(rig, "p/kept@2", "best"); });
       }},
      {"Load", ThreeCheckpoints,
       [](Rig& rig) { return Sample::ReadAndCheck(rig.client(), "p/kept@2").status(); }},
      {"Purge", ThreeCheckpoints,
       [](Rig& rig) -> Status {
         TK_RETURN_IF_ERROR(rig.Purge("p/kept@1"));
         return rig.Purge("p/kept@3");
       }},
      {"DeleteAndUndelete", ThreeCheckpoints,
       [](Rig& rig) -> Status {
         TK_RETURN_IF_ERROR(rig.Delete("p/kept@1"));
         TK_RETURN_IF_ERROR(rig.Delete("p/kept@3"));
         return rig.Undelete("p/kept@1", {1});
       }},
      {"TrashGivesWay", FullTrash,
       [](Rig& rig) {
         // The oldest is enough.
         rig.ledger.recoverable.erase({1});
         return rig.Save("p/kept@4", {4});
       }},
      {"TrashOnAFullDisk", FullTrash,
       [](Rig& rig) -> Status {
         rig.ledger.recoverable.clear();
         rig.os.SetSpace({.total_bytes = kTiB, .free_bytes = kGiB});
         TK_RETURN_IF_ERROR(server::MaintainTrash(rig.node->store));
         return server::Collect(rig.node->store);
       }},
      {"Retention", ThreeCheckpoints,
       [](Rig& rig) -> Status {
         for (const char* name : {"p/kept@1", "p/kept@2"})
           rig.ledger.names[name].insert(std::nullopt);
         rig.ledger.recoverable = {{1}, {2}, {3}};
         TK_RETURN_IF_ERROR(KeepLast(rig, 1));
         for (const char* name : {"p/kept@1", "p/kept@2"}) rig.ledger.names[name] = {std::nullopt};
         TK_RETURN_IF_ERROR(rig.Save("p/kept@4", {.number = 4, .has_nan = 1}));
         for (const char* name : {"p/kept@3", "p/kept@4"})
           rig.ledger.names[name].insert(std::nullopt);
         TK_RETURN_IF_ERROR(rig.Save("p/kept@5", {5}));
         return server::Collect(rig.node->store);
       }},
      {"LeaseExpiry", ThreeCheckpoints,
       [](Rig& rig) -> Status {
         TK_RETURN_IF_ERROR(LeaveAnUpload(rig));
         rig.os.Advance(rig.node->store.settings().lease);
         return server::ExpireLeases(rig.node->store);
       }},
      {"Restart", ThreeCheckpoints,
       [](Rig& rig) {
         rig.Stop();
         return rig.Start();
       }},
      {"Recovery", Killed, [](Rig& rig) { return rig.Start(); }},
      {"RecoveryFromAFailedSync", KilledAfterAFailedSync, [](Rig& rig) { return rig.Start(); }},
  };
}

}  // namespace tensorkeep
