#include "server/rpc/audit.h"

#include <fmt/core.h>

#include "core/base/text.h"
#include "tensorkeep/v1/access.pb.h"
#include "tensorkeep/v1/manage.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {
namespace {

std::optional<std::string> DescribeRetention(const v1::RetainRequest& request) {
  if (request.dry_run()) return std::nullopt;
  if (request.remove_policy()) return "remove the retention policy of " + Quoted(request.scope());
  if (!request.has_policy()) return std::nullopt;
  const v1::RetentionPolicy& policy = request.policy();
  return fmt::format("set the retention of {} to last {}, every {}, best {} by {}, age {} s",
                     Quoted(request.scope()), policy.last(), policy.every(), policy.best(),
                     Quoted(policy.metric()), policy.max_age_seconds());
}

std::optional<std::string> DescribeQuota(const v1::ConfigureProjectRequest& request) {
  if (request.remove_quota()) return "remove the quota of " + Quoted(request.project());
  if (!request.has_quota_bytes()) return std::nullopt;
  return fmt::format("set the quota of {} to {} bytes", Quoted(request.project()),
                     request.quota_bytes());
}

}  // namespace

std::optional<std::string> DescribeForAudit(const google::protobuf::Message& request) {
  if (const auto* deletion = dynamic_cast<const v1::DeleteRequest*>(&request);
      deletion != nullptr && !deletion->dry_run())
    return fmt::format("{} {}{}", deletion->purge() ? "purge" : "delete",
                       deletion->whole_run() ? "all of " : "", Quoted(deletion->name()));
  if (const auto* undeletion = dynamic_cast<const v1::UndeleteRequest*>(&request))
    return fmt::format("undelete {}{}", undeletion->whole_run() ? "all of " : "",
                       Quoted(undeletion->name()));
  if (const auto* begin = dynamic_cast<const v1::BeginRequest*>(&request);
      begin != nullptr && begin->overwrite())
    return "begin to overwrite " + Quoted(begin->name());
  if (const auto* rollback = dynamic_cast<const v1::RollbackRequest*>(&request))
    return "roll back to " + Quoted(rollback->name());
  if (const auto* retain = dynamic_cast<const v1::RetainRequest*>(&request))
    return DescribeRetention(*retain);
  if (const auto* project = dynamic_cast<const v1::ConfigureProjectRequest*>(&request))
    return DescribeQuota(*project);
  if (dynamic_cast<const v1::BackupRequest*>(&request) != nullptr) return "take a backup";
  if (const auto* repair = dynamic_cast<const v1::RepairRequest*>(&request))
    return "replace the object " + Quoted(repair->object());
  if (const auto* token = dynamic_cast<const v1::CreateTokenRequest*>(&request))
    return "create the token " + Quoted(token->label());
  // Without the id, which may be a secret that was given by mistake.
  if (dynamic_cast<const v1::RevokeTokenRequest*>(&request) != nullptr) return "revoke a token";
  return std::nullopt;
}

}  // namespace tensorkeep::server
