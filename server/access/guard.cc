#include "server/access/guard.h"

#include <algorithm>

#include "core/name.h"
#include "server/catalog/lease_table.h"
#include "server/checkpoints/retention.h"
#include "server/checkpoints/rows.h"
#include "tensorkeep/v1/manage.pb.h"
#include "tensorkeep/v1/read.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {
namespace {

using google::protobuf::Message;
using v1::RIGHT_ADMIN;
using v1::RIGHT_READ;
using v1::RIGHT_WRITE;

// One Check for each call. A call that has none is refused.
class Rules {
 public:
  Rules(Store& store, const Caller& caller) : store_(store), caller_(caller) {}

  Status Check(v1::EstimateRequest& r) const {
    return r.name().empty() ? caller_.Require(RIGHT_READ, kDefaultProject)
                            : OnName(RIGHT_READ, r.name());
  }
  Status Check(v1::BeginRequest& r) const { return OnName(RIGHT_WRITE, r.name()); }
  // A base for claims must be of the upload's own project.
  Status Check(v1::WriteRequest& r) const { return OnUpload(r.upload_id()); }
  Status Check(v1::ListMissingRequest& r) const { return OnUpload(r.upload_id()); }
  Status Check(v1::CommitRequest& r) const { return OnUpload(r.upload_id()); }
  Status Check(v1::AbortRequest& r) const { return OnUpload(r.upload_id()); }
  Status Check(v1::RenewRequest& r) const {
    TK_ASSIGN_OR_RETURN(const bool is_readers, IsLeaseThatMayBeRead(r.id()));
    return is_readers ? OkStatus() : OnUpload(r.id());
  }

  Status Check(v1::OpenRequest& r) const { return OnName(RIGHT_READ, r.name()); }
  Status Check(v1::ReadRequest& r) const { return OnCheckpoint(r.checkpoint_id()); }
  Status Check(v1::ListChunksRequest& r) const { return OnCheckpoint(r.checkpoint_id()); }
  Status Check(v1::InspectRequest& r) const { return OnCheckpoint(r.checkpoint_id()); }
  Status Check(v1::VerifyRequest& r) const { return OnCheckpoint(r.checkpoint_id()); }
  // Closing a lease that does not exist is no error.
  Status Check(v1::CloseRequest& r) const {
    TK_ASSIGN_OR_RETURN(const bool is_readers, IsLeaseThatMayBeRead(r.lease_id()));
    if (!is_readers) r.clear_lease_id();
    return OkStatus();
  }

  Status Check(v1::ListRequest& r) const {
    const std::string& prefix = r.prefix();
    if (const size_t slash = prefix.find('/'); slash != std::string::npos)
      return caller_.Require(RIGHT_READ, prefix.substr(0, slash));
    return prefix.find('@') == std::string::npos ? OkStatus()
                                                 : caller_.Require(RIGHT_READ, kDefaultProject);
  }
  Status Check(v1::GetUsageRequest& r) const { return OnProjectOrAll(r.project()); }
  Status Check(v1::ListUploadsRequest& r) const { return OnProjectOrAll(r.project()); }

  Status Check(v1::DeleteRequest& r) const { return OnName(RIGHT_WRITE, r.name()); }
  Status Check(v1::LabelRequest& r) const { return OnName(RIGHT_WRITE, r.name()); }
  Status Check(v1::RollbackRequest& r) const { return OnName(RIGHT_WRITE, r.name()); }
  Status Check(v1::RetainRequest& r) const {
    TK_ASSIGN_OR_RETURN(const Name scope, ParseScope(r.scope()));
    return caller_.Require(r.has_policy() || r.remove_policy() ? RIGHT_WRITE : RIGHT_READ,
                           scope.project);
  }
  Status Check(v1::ConfigureProjectRequest& r) const {
    const bool changes = r.has_quota_bytes() || r.remove_quota() || r.has_compress();
    return caller_.Require(changes ? RIGHT_ADMIN : RIGHT_READ, r.project());
  }
  Status Check(v1::BackupRequest& /*r*/) const {
    return caller_.Require(RIGHT_ADMIN, kEveryProject);
  }

  // These go by the token in question; see tokens.h.
  static Status Check(v1::CreateTokenRequest& /*r*/) { return OkStatus(); }
  static Status Check(v1::ListTokensRequest& /*r*/) { return OkStatus(); }
  static Status Check(v1::RevokeTokenRequest& /*r*/) { return OkStatus(); }

  template <typename... Requests>
  Status CheckAnyOf(Message& message) const {
    Status result = Error(StatusCode::kPermissionDenied, "no right covers this call");
    const auto check = [&](auto* request) {
      if (request != nullptr) result = Check(*request);
    };
    (check(dynamic_cast<Requests*>(&message)), ...);
    return result;
  }

 private:
  Status OnName(v1::Right right, const std::string& text) const {
    TK_ASSIGN_OR_RETURN(const Name name, ParseName(text));
    return caller_.Require(right, name.project);
  }

  Status OnProjectOrAll(const std::string& project) const {
    return project.empty() ? OkStatus() : caller_.Require(RIGHT_READ, project);
  }

  Status OnUpload(const std::string& id) const { return OnId(RIGHT_WRITE, id, NoSuchUpload); }
  Status OnCheckpoint(const std::string& id) const {
    return OnId(RIGHT_READ, id, NoSuchCheckpoint);
  }

  Status OnId(v1::Right right, const std::string& id, Status (*unknown)(const std::string&)) const {
    const auto project_of_id = [&](Transaction& tx) {
      const std::optional<CheckpointRow> row = FindCheckpoint(tx, id);
      return row ? std::optional(row->project) : std::nullopt;
    };
    TK_ASSIGN_OR_RETURN(const std::optional<std::string> project, store_.projects.Get(id, [&] {
      return store_.catalog.Read(project_of_id);
    }));
    if (!project || !caller_.May(RIGHT_READ, *project)) return unknown(id);
    return caller_.Require(right, *project);
  }

  StatusOr<bool> IsLeaseThatMayBeRead(const std::string& lease) const {
    return store_.catalog.Read([&](Transaction& tx) {
      const std::optional<CheckpointRow> row =
          FindCheckpoint(tx, FindLease(tx, lease).value_or(""));
      return row && caller_.May(RIGHT_READ, row->project);
    });
  }

  Store& store_;
  const Caller& caller_;
};

template <typename Item>
void KeepReadable(const Caller& caller, google::protobuf::RepeatedPtrField<Item>& items,
                  const std::string& (Item::*name)() const) {
  const auto is_hidden = [&](const Item& item) { return !caller.MayRead((item.*name)()); };
  items.erase(std::remove_if(items.begin(), items.end(), is_hidden), items.end());
}

}  // namespace

Status Guard::Send(const Message& message, const wire::Payload* payload) {
  if (caller_.May(RIGHT_READ, kEveryProject)) return stream_.Send(message, payload);
  // Even an empty page would tell how much there is of other projects.
  if (const auto* whole = dynamic_cast<const v1::ListResponse*>(&message)) {
    v1::ListResponse list = *whole;
    KeepReadable(caller_, *list.mutable_checkpoints(), &v1::CheckpointInfo::name);
    return list.ByteSizeLong() == 0 ? OkStatus() : stream_.Send(list);
  }
  if (const auto* whole = dynamic_cast<const v1::GetUsageResponse*>(&message)) {
    v1::GetUsageResponse usage = *whole;
    KeepReadable(caller_, *usage.mutable_projects(), &v1::ProjectUsage::project);
    KeepReadable(caller_, *usage.mutable_runs(), &v1::RunUsage::name);
    return usage.ByteSizeLong() == 0 ? OkStatus() : stream_.Send(usage);
  }
  const auto* upload = dynamic_cast<const v1::ListUploadsResponse*>(&message);
  if (upload != nullptr && !caller_.MayRead(upload->name())) return OkStatus();
  return stream_.Send(message, payload);
}

StatusOr<bool> Guard::Receive(Message& message, wire::Payload* payload) {
  TK_ASSIGN_OR_RETURN(const bool received, stream_.Receive(message, payload));
  // A call with no request is checked as one with an empty request.
  if (std::exchange(checked_, true) || caller_.May(RIGHT_ADMIN, kEveryProject)) return received;
  TK_RETURN_IF_ERROR(
      Rules(store_, caller_)
          .CheckAnyOf<v1::EstimateRequest, v1::BeginRequest, v1::WriteRequest,
                      v1::ListMissingRequest, v1::CommitRequest, v1::AbortRequest, v1::RenewRequest,
                      v1::OpenRequest, v1::ReadRequest, v1::ListChunksRequest, v1::InspectRequest,
                      v1::VerifyRequest, v1::CloseRequest, v1::ListRequest, v1::GetUsageRequest,
                      v1::ListUploadsRequest, v1::DeleteRequest, v1::LabelRequest,
                      v1::RollbackRequest, v1::RetainRequest, v1::ConfigureProjectRequest,
                      v1::BackupRequest, v1::CreateTokenRequest, v1::ListTokensRequest,
                      v1::RevokeTokenRequest>(message));
  return received;
}

}  // namespace tensorkeep::server
