#include "server/checkpoints/load/open.h"

#include "core/manifest/rank_parts.h"
#include "core/manifest/splitting.h"
#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/watchers.h"
#include "server/checkpoints/lifecycle/retention.h"
#include "server/checkpoints/lifecycle/watching.h"
#include "server/checkpoints/state/describe.h"
#include "server/checkpoints/state/lookups.h"
#include "server/checkpoints/stored/stored_checkpoint.h"

namespace tensorkeep::server {
namespace {

Status SendInParts(const v1::Manifest& manifest, v1::OpenResponse response,
                   Reply<v1::OpenResponse> reply) {
  return SplitManifest(manifest, [&](v1::Manifest& part) {
    response.mutable_manifest()->Swap(&part);
    return reply(std::exchange(response, {}));
  });
}

Status SendManifest(Store& store, const CheckpointRow& row, const v1::OpenRequest& request,
                    v1::OpenResponse response, Reply<v1::OpenResponse> reply) {
  constexpr size_t kIndexesPerMessage = 1 << 18;
  TK_ASSIGN_OR_RETURN(const auto layout, StoredCheckpoint(store, row).GetLayout());
  if (!request.has_part_for()) return SendInParts(layout->manifest, std::move(response), reply);

  TK_ASSIGN_OR_RETURN(const auto parts, store.cache().Get<RankParts>("parts " + row.id, [&] {
    return std::make_shared<const RankParts>(layout->manifest);
  }));
  const RankPart part =
      parts->For(layout->manifest, request.part_for().rank(), request.part_for().world_size());
  TK_RETURN_IF_ERROR(SendInParts(part.manifest, std::move(response), reply));
  for (std::span<const uint32_t> rest = part.blob_indexes; !rest.empty();) {
    const std::span<const uint32_t> some = rest.first(std::min(rest.size(), kIndexesPerMessage));
    v1::OpenResponse indexes;
    indexes.mutable_blob_indexes()->Add(some.begin(), some.end());
    TK_RETURN_IF_ERROR(reply(indexes));
    rest = rest.subspan(some.size());
  }
  return OkStatus();
}

// Changes nothing in the catalog, so any number of ranks can do this at once.
Status OpenWithoutLease(Store& store, const Name& name, const v1::OpenRequest& request,
                        Reply<v1::OpenResponse> reply) {
  v1::OpenResponse response;
  TK_ASSIGN_OR_RETURN(const CheckpointRow row,
                      store.catalog().Read([&](Transaction& tx) -> StatusOr<CheckpointRow> {
                        // The other rank's lease keeps it readable, even if it has been removed.
                        StatusOr<CheckpointRow> found = RequireReadable(tx, name.id);
                        if (!found.ok() || RunOf(*found).RunName() != name.RunName())
                          found = RequireNamed(tx, name);
                        if (found.ok())
                          *response.mutable_checkpoint() = DescribeCheckpoint(tx, *found);
                        return found;
                      }));
  return SendManifest(store, row, request, std::move(response), reply);
}

Status EndLease(Store& store, const std::string& lease) {
  return store.catalog().Write([&](Transaction& tx) {
    const std::optional<CheckpointRow> row = FindCheckpoint(tx, FindLease(tx, lease).value_or(""));
    RemoveLease(tx, lease);
    if (const std::optional<WatcherRow> watcher = FindWatcher(tx, lease)) {
      RemoveWatcher(tx, lease);
      ReleaseWatched(store, tx, {watcher->project, watcher->run});
    }
    if (!row || IsBeingRead(tx, row->id)) return;
    if (row->state == CheckpointState::kEnded) store.WakeCollector(tx);
    ApplyRetention(store, tx, RunOf(*row), RetentionTrigger::kProgress, "");
  });
}

}  // namespace

Status Open(Store& store, const v1::OpenRequest& request, Reply<v1::OpenResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(request.name()));
  TK_RETURN_IF_ERROR(CheckRequestKey(request.key()));
  if (request.without_lease()) return OpenWithoutLease(store, name, request, reply);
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

  Status sent = SendManifest(store, row, request, std::move(response), reply);
  // Only damage ends the lease. After a broken connection, it stays for the client's retry.
  if (absl::IsDataLoss(sent)) EndLease(store, lease).IgnoreError();
  return sent;
}

StatusOr<v1::CloseResponse> Close(Store& store, const v1::CloseRequest& request) {
  TK_RETURN_IF_ERROR(EndLease(store, request.lease_id()));
  return v1::CloseResponse();
}

}  // namespace tensorkeep::server
