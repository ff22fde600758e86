#include "server/checkpoints/load/open.h"

#include "core/manifest/splitting.h"
#include "server/catalog/tables/leases.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/stored/stored_checkpoint.h"

namespace tensorkeep::server {
namespace {

Status SendManifest(StoredCheckpoint checkpoint, v1::OpenResponse response,
                    Reply<v1::OpenResponse> reply) {
  TK_ASSIGN_OR_RETURN(const auto layout, checkpoint.GetLayout());
  return SplitManifest(layout->manifest, [&](v1::Manifest& part) {
    response.mutable_manifest()->Swap(&part);
    return reply(std::exchange(response, {}));
  });
}

Status EndLease(Store& store, const std::string& lease) {
  return store.catalog().Write([&](Transaction& tx) {
    const std::optional<CheckpointRow> row = FindCheckpoint(tx, FindLease(tx, lease).value_or(""));
    RemoveLease(tx, lease);
    if (!row || IsBeingRead(tx, row->id)) return;
    if (row->state == CheckpointState::kEnded) store.WakeCollector(tx);
    ApplyRetention(store, tx, RunOf(*row), RetentionTrigger::kProgress, "");
  });
}

}  // namespace

Status Open(Store& store, const v1::OpenRequest& request, Reply<v1::OpenResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  TK_RETURN_IF_ERROR(CheckRequestKey(request.key()));
  const std::string lease =
      (request.key().empty() ? RandomHash() : HashOf(AsBytes(request.name() + " " + request.key())))
          .Hex();

  v1::OpenResponse response;
  response.set_lease_id(lease);
  response.set_lease_seconds(store.settings().lease.count());
  CheckpointRow row;
  TK_RETURN_IF_ERROR(store.catalog().Write([&](Transaction& tx) -> Status {
    const std::optional<std::string> held = FindLease(tx, lease);
    TK_ASSIGN_OR_RETURN(row, held ? RequireReadable(tx, *held) : RequireNamed(tx, name));
    PutLease(tx, lease, row.id, store.NewLeaseEnd(tx));
    *response.mutable_checkpoint() = DescribeCheckpoint(tx, row);
    return OkStatus();
  }));

  Status sent = SendManifest({store, row}, std::move(response), reply);
  // Only damage ends the lease. After a broken connection, it stays for the client's retry.
  if (absl::IsDataLoss(sent)) EndLease(store, lease).IgnoreError();
  return sent;
}

StatusOr<v1::CloseResponse> Close(Store& store, const v1::CloseRequest& request) {
  TK_RETURN_IF_ERROR(EndLease(store, request.lease_id()));
  return v1::CloseResponse();
}

}  // namespace tensorkeep::server
