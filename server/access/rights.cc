#include "server/access/rights.h"

#include "core/manifest/name.h"
#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/watchers.h"
#include "server/checkpoints/lifecycle/policies.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {

Status Rights::OnName(v1::Right right, const std::string& name) const {
  TK_ASSIGN_OR_RETURN(const Name parsed, ParseName(name));
  return caller_.Require(right, parsed.project);
}

Status Rights::OnProjectOrAll(const std::string& project) const {
  return project.empty() ? OkStatus() : caller_.Require(v1::RIGHT_READ, project);
}

Status Rights::OnWholeStore() const { return caller_.Require(v1::RIGHT_ADMIN, kEveryProject); }

Status Rights::OnUpload(const std::string& id) const {
  return OnId(v1::RIGHT_WRITE, id, NoSuchUpload);
}

Status Rights::OnCheckpoint(const std::string& id) const {
  return OnId(v1::RIGHT_READ, id, NoSuchCheckpoint);
}

Status Rights::ToEstimate(const v1::EstimateRequest& request) const {
  return request.name().empty() ? caller_.Require(v1::RIGHT_READ, kDefaultProject)
                                : OnName(v1::RIGHT_READ, request.name());
}

Status Rights::ToRenew(const v1::RenewRequest& request) const {
  TK_ASSIGN_OR_RETURN(const bool is_readers, IsLeaseThatMayBeRead(request.id()));
  return is_readers ? OkStatus() : OnUpload(request.id());
}

Status Rights::ToClose(v1::CloseRequest& request) const {
  TK_ASSIGN_OR_RETURN(const bool is_readers, IsLeaseThatMayBeRead(request.lease_id()));
  if (!is_readers) request.clear_lease_id();
  return OkStatus();
}

Status Rights::ToList(const v1::ListRequest& request) const {
  const std::string& prefix = request.prefix();
  if (const size_t slash = prefix.find('/'); slash != std::string::npos)
    return caller_.Require(v1::RIGHT_READ, prefix.substr(0, slash));
  return prefix.find('@') == std::string::npos ? OkStatus()
                                               : caller_.Require(v1::RIGHT_READ, kDefaultProject);
}

Status Rights::ToRetain(const v1::RetainRequest& request) const {
  TK_ASSIGN_OR_RETURN(const Name scope, ParseScope(request.scope()));
  const bool changes = request.has_policy() || request.remove_policy();
  return caller_.Require(changes ? v1::RIGHT_WRITE : v1::RIGHT_READ, scope.project);
}

Status Rights::ToConfigure(const v1::ConfigureProjectRequest& request) const {
  const bool changes = request.has_quota_bytes() || request.remove_quota() ||
                       request.has_compress() || request.has_delta();
  return caller_.Require(changes ? v1::RIGHT_ADMIN : v1::RIGHT_READ, request.project());
}

Status Rights::OnId(v1::Right right, const std::string& id,
                    Status (*unknown)(const std::string&)) const {
  const auto project_of_id = [&](Transaction& tx) {
    const std::optional<CheckpointRow> row = FindCheckpoint(tx, id);
    return row ? std::optional(row->project) : std::nullopt;
  };
  TK_ASSIGN_OR_RETURN(const std::optional<std::string> project, cache_.projects.Get(id, [&] {
    return store_.catalog().Read(project_of_id);
  }));
  if (!project || !caller_.May(v1::RIGHT_READ, *project)) return unknown(id);
  return caller_.Require(right, *project);
}

StatusOr<bool> Rights::IsLeaseThatMayBeRead(const std::string& lease) const {
  return store_.catalog().Read([&](Transaction& tx) {
    if (const auto watcher = FindWatcher(tx, lease))
      return caller_.May(v1::RIGHT_READ, watcher->project);
    const std::optional<CheckpointRow> row = FindCheckpoint(tx, FindLease(tx, lease).value_or(""));
    return row && caller_.May(v1::RIGHT_READ, row->project);
  });
}

}  // namespace tensorkeep::server
