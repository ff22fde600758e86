#include "server/access/rights.h"

#include <algorithm>

#include "core/manifest/name.h"
#include "server/catalog/tables/leases.h"
#include "server/checkpoints/lifecycle/policies.h"
#include "server/checkpoints/state/lookups.h"
#include "tensorkeep/v1/manage.pb.h"
#include "tensorkeep/v1/read.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {
namespace {

using google::protobuf::Message;
using v1::RIGHT_ADMIN;
using v1::RIGHT_READ;
using v1::RIGHT_WRITE;

// What each call needs.
class Rules {
 public:
  Rules(Store& store, AccessCache& cache, const Caller& caller)
      : store_(store), cache_(cache), caller_(caller) {}

  Status Check(Message& request) const {
    if (As<v1::GetServerInfoRequest>(request)) return OkStatus();
    if (const auto* r = As<v1::EstimateRequest>(request)) {
      return r->name().empty() ? caller_.Require(RIGHT_READ, kDefaultProject)
                               : OnName(RIGHT_READ, r->name());
    }
    if (const auto* r = As<v1::BeginRequest>(request)) return OnName(RIGHT_WRITE, r->name());
    // A base for claims must be of the upload's own project.
    if (const auto* r = As<v1::WriteRequest>(request)) return OnUpload(r->upload_id());
    if (const auto* r = As<v1::ListMissingRequest>(request)) return OnUpload(r->upload_id());
    if (const auto* r = As<v1::CommitRequest>(request)) return OnUpload(r->upload_id());
    if (const auto* r = As<v1::AbortRequest>(request)) return OnUpload(r->upload_id());
    if (const auto* r = As<v1::RenewRequest>(request)) return OnLeaseOrUpload(r->id());

    if (const auto* r = As<v1::GetResumePointRequest>(request))
      return OnName(RIGHT_READ, r->name());
    if (const auto* r = As<v1::OpenRequest>(request)) return OnName(RIGHT_READ, r->name());
    if (const auto* r = As<v1::ReadRequest>(request)) return OnCheckpoint(r->checkpoint_id());
    if (const auto* r = As<v1::ListChunksRequest>(request)) return OnCheckpoint(r->checkpoint_id());
    if (const auto* r = As<v1::InspectRequest>(request)) return OnCheckpoint(r->checkpoint_id());
    if (const auto* r = As<v1::VerifyRequest>(request)) return OnCheckpoint(r->checkpoint_id());
    if (auto* r = As<v1::CloseRequest>(request)) return HideForeignLease(*r);

    if (const auto* r = As<v1::ListRequest>(request)) return OnPrefix(r->prefix());
    if (const auto* r = As<v1::GetUsageRequest>(request)) return OnProjectOrAll(r->project());
    if (const auto* r = As<v1::ListUploadsRequest>(request)) return OnProjectOrAll(r->project());

    if (const auto* r = As<v1::DeleteRequest>(request)) return OnName(RIGHT_WRITE, r->name());
    if (const auto* r = As<v1::UndeleteRequest>(request)) return OnName(RIGHT_WRITE, r->name());
    if (const auto* r = As<v1::LabelRequest>(request)) return OnName(RIGHT_WRITE, r->name());
    if (const auto* r = As<v1::RollbackRequest>(request)) return OnName(RIGHT_WRITE, r->name());
    if (const auto* r = As<v1::RetainRequest>(request)) {
      TK_ASSIGN_OR_RETURN(const Name scope, ParseScope(r->scope()));
      const bool changes = r->has_policy() || r->remove_policy();
      return caller_.Require(changes ? RIGHT_WRITE : RIGHT_READ, scope.project);
    }
    if (const auto* r = As<v1::ConfigureProjectRequest>(request)) {
      const bool changes = r->has_quota_bytes() || r->remove_quota() || r->has_compress();
      return caller_.Require(changes ? RIGHT_ADMIN : RIGHT_READ, r->project());
    }
    if (As<v1::BackupRequest>(request) || As<v1::RepairRequest>(request))
      return caller_.Require(RIGHT_ADMIN, kEveryProject);

    // These go by the token in question; see tokens.h.
    if (As<v1::CreateTokenRequest>(request) || As<v1::ListTokensRequest>(request) ||
        As<v1::RevokeTokenRequest>(request))
      return OkStatus();
    return Error(StatusCode::kPermissionDenied, "no right covers this call");
  }

 private:
  template <typename Request>
  static Request* As(Message& request) {
    return dynamic_cast<Request*>(&request);
  }

  Status OnName(v1::Right right, const std::string& text) const {
    TK_ASSIGN_OR_RETURN(const Name name, ParseName(text));
    return caller_.Require(right, name.project);
  }

  Status OnPrefix(const std::string& prefix) const {
    if (const size_t slash = prefix.find('/'); slash != std::string::npos)
      return caller_.Require(RIGHT_READ, prefix.substr(0, slash));
    return prefix.find('@') == std::string::npos ? OkStatus()
                                                 : caller_.Require(RIGHT_READ, kDefaultProject);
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
    TK_ASSIGN_OR_RETURN(const std::optional<std::string> project, cache_.projects.Get(id, [&] {
      return store_.catalog().Read(project_of_id);
    }));
    if (!project || !caller_.May(RIGHT_READ, *project)) return unknown(id);
    return caller_.Require(right, *project);
  }

  Status OnLeaseOrUpload(const std::string& id) const {
    TK_ASSIGN_OR_RETURN(const bool is_readers, IsLeaseThatMayBeRead(id));
    return is_readers ? OkStatus() : OnUpload(id);
  }

  // Closing a lease that does not exist is no error.
  Status HideForeignLease(v1::CloseRequest& request) const {
    TK_ASSIGN_OR_RETURN(const bool is_readers, IsLeaseThatMayBeRead(request.lease_id()));
    if (!is_readers) request.clear_lease_id();
    return OkStatus();
  }

  StatusOr<bool> IsLeaseThatMayBeRead(const std::string& lease) const {
    return store_.catalog().Read([&](Transaction& tx) {
      const std::optional<CheckpointRow> row =
          FindCheckpoint(tx, FindLease(tx, lease).value_or(""));
      return row && caller_.May(RIGHT_READ, row->project);
    });
  }

  Store& store_;
  AccessCache& cache_;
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
  TK_RETURN_IF_ERROR(Rules(store_, cache_, caller_).Check(message));
  return received;
}

}  // namespace tensorkeep::server
