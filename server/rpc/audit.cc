#include "server/rpc/audit.h"

#include <fmt/format.h>

#include "core/base/text.h"

namespace tensorkeep::server {

AuditLine AuditBegin(const v1::BeginRequest& request) {
  if (!request.overwrite()) return std::nullopt;
  return "begin to overwrite " + Quoted(request.name());
}

AuditLine AuditDelete(const v1::DeleteRequest& request) {
  if (request.dry_run()) return std::nullopt;
  std::string part = request.whole_run() ? "all of " : "";
  if (request.has_steps())
    part = fmt::format("the steps {} to {} of ", request.steps().first(), request.steps().last());
  return fmt::format("{} {}{}", request.purge() ? "purge" : "delete", part, Quoted(request.name()));
}

AuditLine AuditUndelete(const v1::UndeleteRequest& request) {
  return fmt::format("undelete {}{}", request.whole_run() ? "all of " : "", Quoted(request.name()));
}

AuditLine AuditRollback(const v1::RollbackRequest& request) {
  return "roll back to " + Quoted(request.name());
}

AuditLine AuditRetain(const v1::RetainRequest& request) {
  if (request.dry_run()) return std::nullopt;
  if (request.remove_policy()) return "remove the retention policy of " + Quoted(request.scope());
  if (!request.has_policy()) return std::nullopt;
  const v1::RetentionPolicy& policy = request.policy();
  return fmt::format("set the retention of {} to last {}, every {}, best {} by {}, age {} s",
                     Quoted(request.scope()), policy.last(), policy.every(), policy.best(),
                     Quoted(policy.metric()), policy.max_age_seconds());
}

AuditLine AuditConfigureProject(const v1::ConfigureProjectRequest& request) {
  if (request.remove_quota()) return "remove the quota of " + Quoted(request.project());
  if (!request.has_quota_bytes()) return std::nullopt;
  return fmt::format("set the quota of {} to {} bytes", Quoted(request.project()),
                     request.quota_bytes());
}

AuditLine AuditBackup(const v1::BackupRequest& /*request*/) { return "take a backup"; }

AuditLine AuditRepair(const v1::RepairRequest& request) {
  return "replace the object " + Quoted(request.object());
}

AuditLine AuditCreateToken(const v1::CreateTokenRequest& request) {
  return "create the token " + Quoted(request.label());
}

// The id is left out, since people give the secret in its place by mistake.
AuditLine AuditRevokeToken(const v1::RevokeTokenRequest& /*request*/) { return "revoke a token"; }

}  // namespace tensorkeep::server
