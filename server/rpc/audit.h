// What the audit log says of a request, such as `delete "team/llama@7"`. A request is logged
// whether it succeeds or not. These functions return nothing for a request that is not audited,
// such as a dry run.
#pragma once

#include <optional>
#include <string>

#include "tensorkeep/v1/access.pb.h"
#include "tensorkeep/v1/manage.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

using AuditLine = std::optional<std::string>;

AuditLine AuditBegin(const v1::BeginRequest& request);
AuditLine AuditDelete(const v1::DeleteRequest& request);
AuditLine AuditUndelete(const v1::UndeleteRequest& request);
AuditLine AuditRollback(const v1::RollbackRequest& request);
AuditLine AuditRetain(const v1::RetainRequest& request);
AuditLine AuditConfigureProject(const v1::ConfigureProjectRequest& request);
AuditLine AuditBackup(const v1::BackupRequest& request);
AuditLine AuditRepair(const v1::RepairRequest& request);
AuditLine AuditCreateToken(const v1::CreateTokenRequest& request);
AuditLine AuditRevokeToken(const v1::RevokeTokenRequest& request);

}  // namespace tensorkeep::server
