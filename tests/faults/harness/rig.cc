#include "tests/faults/harness/rig.h"

#include "server/app/rebuild.h"
#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/checkpoints/offline/survey.h"
#include "server/checkpoints/save/settle.h"
#include "server/objects/disk_store.h"

namespace tensorkeep {
namespace {

template <typename... Args>
Status Broken(fmt::format_string<Args...> format, Args&&... args) {
  return Error(StatusCode::kInternal, format, std::forward<Args>(args)...);
}

Status PurgeByName(const Client& client, const std::string& name) {
  v1::DeleteRequest request;
  request.set_name(name);
  request.set_purge(true);
  return client.Delete(request).status();
}

Status CheckFilesAreCounted(Rig& rig, bool none) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, rig.disk->List(kStorePath / "objects"));
  uint64_t on_disk = 0;
  for (const std::string& name : names)
    on_disk +=
        RoundUp(std::max<uint64_t>(1, rig.disk->Stat(kStorePath / "objects" / name)->size), 4096);
  TK_ASSIGN_OR_RETURN(const v1::GetUsageResponse all, rig.client().GetUsage());
  uint64_t counted = 0;
  uint64_t reserved = 0;
  for (const v1::ProjectUsage& project : all.projects()) {
    counted += project.usage().stored_bytes();
    reserved += project.usage().reserved_bytes();
  }
  if (on_disk == counted && reserved == 0 && (!none || on_disk == 0)) return OkStatus();
  return Broken("a leak: {} bytes are on disk, {} are counted and {} reserved", on_disk, counted,
                reserved);
}

// So that a catalog rebuilt at this moment would describe only whole checkpoints.
Status CheckNoRecordOutlivesItsData(SimulatedDisk& disk) {
  if (!disk.Stat(kStorePath / "objects").ok()) return OkStatus();
  TK_ASSIGN_OR_RETURN(const auto objects, server::OpenDiskStore(disk, kStorePath / "objects"));
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, objects->List());
  TK_ASSIGN_OR_RETURN(const server::Survey survey,
                      server::SurveyRecords(*objects, server::RecordsAmong(names)));
  for (const server::Survey::Checkpoint& checkpoint : survey.checkpoints) {
    if (checkpoint.row.damaged())
      return Broken("the record of {} is there, but {}", checkpoint.row.name(),
                    checkpoint.row.damage);
  }
  return OkStatus();
}

}  // namespace

Status Rig::Start() {
  TK_ASSIGN_OR_RETURN(node, Node::Start(os));
  return OkStatus();
}

Status Rig::Save(const std::string& name, Sample::Seed seed, const SaveOptions& options) {
  ledger.names.try_emplace(name, std::set<std::optional<Sample::Seed>>{std::nullopt})
      .first->second.insert(seed);
  TK_RETURN_IF_ERROR(client().Save(name, Sample(seed).source(), options).status());
  ledger.names[name] = {seed};
  return OkStatus();
}

Status Rig::Delete(const std::string& name) {
  if (const auto& now = ledger.names[name]; now.size() == 1 && now.begin()->has_value())
    ledger.recoverable.insert(**now.begin());
  ledger.names[name].insert(std::nullopt);
  TK_RETURN_IF_ERROR(client().Delete(name).status());
  ledger.names[name] = {std::nullopt};
  return OkStatus();
}

Status Rig::Undelete(const std::string& name, Sample::Seed seed) {
  ledger.names[name].insert(seed);
  TK_RETURN_IF_ERROR(client().Undelete(name).status());
  ledger.names[name] = {seed};
  return OkStatus();
}

Status Rig::Purge(const std::string& name) {
  ledger.names[name].insert(std::nullopt);
  TK_RETURN_IF_ERROR(PurgeByName(client(), name));
  ledger.names[name] = {std::nullopt};
  return OkStatus();
}

StatusOr<std::string> Rig::Labels() const {
  std::string text;
  TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> listed, client().List("p/"));
  for (const v1::CheckpointInfo& info : listed) {
    const std::string step = info.name().substr(info.name().find('@') + 1);
    for (const std::string& tag : info.tags()) text += fmt::format("{}={} ", tag, step);
    for (const v1::Metric& metric : info.metrics())
      text += fmt::format("{}@{}={} ", metric.name(), step, metric.value());
    if (info.marked_bad()) text += fmt::format("bad={} ", step);
    if (info.superseded()) text += fmt::format("superseded={} ", step);
  }
  TK_ASSIGN_OR_RETURN(const v1::GetUsageResponse usage, client().GetUsage("p"));
  if (usage.projects(0).has_quota_bytes()) text += "quota ";
  v1::RetainRequest ask;
  ask.set_scope("p/");
  TK_ASSIGN_OR_RETURN(const v1::RetainResponse retention, client().Retain(ask));
  if (retention.has_policy()) text += "policy ";
  TK_ASSIGN_OR_RETURN(const std::vector<v1::TokenInfo> tokens, client().ListTokens());
  for (const v1::TokenInfo& token : tokens) text += fmt::format("token={} ", token.label());
  return text.substr(0, text.size() - 1);
}

Status Rig::Relabel(const std::string& wanted, absl::FunctionRef<Status()> change) {
  ledger.labels.insert(wanted);
  TK_RETURN_IF_ERROR(change());
  ledger.labels = {wanted};
  return OkStatus();
}

Status Rig::CheckLedger() const {
  if (!ledger.labels.empty()) {
    TK_ASSIGN_OR_RETURN(const std::string labels, Labels());
    if (!ledger.labels.contains(labels)) return Broken("the labels are \"{}\"", labels);
  }
  TK_RETURN_IF_ERROR(server::ApplyAllPolicies(node->store));
  TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> listed, client().List());
  std::map<std::string, std::optional<Sample::Seed>> found;
  for (const v1::CheckpointInfo& info : listed) {
    if (!ledger.names.contains(info.name())) return Broken("{} was never saved", info.name());
    TK_ASSIGN_OR_RETURN(const Verification verification, client().Verify(info));
    if (!verification.problems.empty())
      return Broken("{}: {}", info.name(), verification.problems[0]);
    TK_ASSIGN_OR_RETURN(found[info.name()], Sample::ReadAndCheck(client(), info.name()));
  }
  for (const auto& [name, allowed] : ledger.names) {
    const std::optional<Sample::Seed> seed = found[name];
    if (!allowed.contains(seed))
      return Broken("{} is {}", name, seed ? fmt::format("sample {}", seed->number) : "gone");
  }
  // The scenarios that have this run never leave it without a sound checkpoint.
  return ledger.names.contains("p/kept@1") ? client().Open("p/kept@healthy").status() : OkStatus();
}

Status Rig::CheckTrash() const {
  TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> trash, client().ListDeleted());
  for (const v1::CheckpointInfo& info : trash)
    TK_RETURN_IF_ERROR(client().Undelete(NameById(info.name(), info.id())).status());
  if (trash.empty() && ledger.recoverable.empty()) return OkStatus();

  std::set<Sample::Seed> missing = ledger.recoverable;
  TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> listed, client().List());
  for (const v1::CheckpointInfo& info : listed) {
    TK_ASSIGN_OR_RETURN(const Sample::Seed seed,
                        Sample::ReadAndCheck(client(), NameById(info.name(), info.id())));
    missing.erase(seed);
  }
  return missing.empty() ? OkStatus()
                         : Broken("sample {} cannot be undeleted", missing.begin()->number);
}

Status Rig::CheckNothingLeaks() {
  os.Advance(2 * node->store.settings().lease);
  TK_RETURN_IF_ERROR(server::SettleCommits(node->store, server::Settling::kExpired));
  TK_RETURN_IF_ERROR(server::ExpireLeases(node->store));
  TK_RETURN_IF_ERROR(CheckFilesAreCounted(*this, /*none=*/false));
  for (const auto list : {&Client::List, &Client::ListDeleted}) {
    TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> listed, (client().*list)(""));
    for (const v1::CheckpointInfo& info : listed)
      TK_RETURN_IF_ERROR(PurgeByName(client(), NameById(info.name(), info.id())));
  }
  return CheckFilesAreCounted(*this, /*none=*/true);
}

Status Rig::AuditWithoutCatalog() {
  if (!disk->Stat(kStorePath / "objects").ok()) return OkStatus();
  for (const char* file : {"catalog.db", "catalog.db-wal", "catalog.db-journal"})
    TK_RETURN_IF_ERROR(disk->Remove(kStorePath / file));
  TK_ASSIGN_OR_RETURN(const auto rebuilt,
                      server::RebuildCatalog(os, {kStorePath}, server::RebuildMode::kForce));
  if (rebuilt && !rebuilt->reconciled.lost_history.empty())
    return Broken("{}", rebuilt->reconciled.lost_history[0]);
  TK_RETURN_IF_ERROR(Start());
  TK_RETURN_IF_ERROR(CheckLedger());
  return CheckTrash();
}

Status Rig::Audit() {
  TK_RETURN_IF_ERROR(CheckNoRecordOutlivesItsData(*disk));
  TK_RETURN_IF_ERROR(Start());
  TK_RETURN_IF_ERROR(CheckLedger());
  TK_RETURN_IF_ERROR(CheckTrash());
  return CheckNothingLeaks();
}

}  // namespace tensorkeep
