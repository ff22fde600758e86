#include "server/checkpoints/save/uploads.h"

#include "server/catalog/tables/leases.h"
#include "server/catalog/tables/objects.h"
#include "server/catalog/tables/watchers.h"
#include "server/checkpoints/lifecycle/collector.h"
#include "server/checkpoints/lifecycle/removal.h"
#include "server/checkpoints/save/begin.h"
#include "server/checkpoints/state/lookups.h"

namespace tensorkeep::server {
namespace {

std::vector<bool> WhichAreStored(Transaction& tx, const CheckpointRow& upload) {
  std::vector<bool> stored(upload.segment_count, upload.committed_ms.has_value());
  for (const SegmentRow& segment : ListSegments(tx, upload.id)) stored[segment.number] = true;
  return stored;
}

void DescribeWriters(const Plan& plan, const std::vector<bool>& stored,
                     v1::ListUploadsResponse& upload) {
  v1::ListUploadsResponse::Writer* writer = nullptr;
  for (size_t number = 0; number < stored.size(); ++number) {
    const Plan::Segment& segment = plan.segments()[number];
    if (writer == nullptr || writer->writer() != segment.writer) writer = upload.add_writers();
    writer->set_writer(segment.writer);
    writer->set_total_bytes(writer->total_bytes() + segment.bytes);
    if (stored[number]) writer->set_written_bytes(writer->written_bytes() + segment.bytes);
  }
}

}  // namespace

StatusOr<std::shared_ptr<const Layout>> LayoutOfUpload(Store& store, const CheckpointRow& upload) {
  StatusOr<std::shared_ptr<const Layout>> layout = store.layouts().Get(store.objects(), upload);
  if (!absl::IsDataLoss(layout.status())) return layout;
  TK_RETURN_IF_ERROR(
      store.catalog().Read([&](Transaction& tx) { return RequireUpload(tx, upload.id).status(); }));
  return layout;
}

Status ListMissing(Store& store, const v1::ListMissingRequest& request,
                   Reply<v1::ListMissingResponse> reply) {
  Pager pager(reply);
  pager.page().set_lease_seconds(store.settings().lease.count());
  CheckpointRow upload;
  TK_RETURN_IF_ERROR(store.catalog().Read([&](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(upload, RequireUpload(tx, request.upload_id(), /*or_committed=*/true));
    if (const auto latest = ResolveName(tx, RunOf(upload))) pager.page().set_latest_id(latest->id);
    return OkStatus();
  }));
  if (upload.committed_ms) return pager.Send();
  pager.page().set_compressed(upload.compress);
  pager.page().set_delta_base_id(upload.delta_base);

  TK_ASSIGN_OR_RETURN(const auto layout, LayoutOfUpload(store, upload));
  const std::pair<uint32_t, uint32_t> numbers =
      request.has_writer() ? layout->plan.SegmentsOf(request.writer())
                           : std::pair<uint32_t, uint32_t>(0, upload.segment_count);
  TK_ASSIGN_OR_RETURN(const auto stored, store.catalog().Read([&](Transaction& tx) {
    return ListSegments(tx, upload.id, numbers.first, numbers.second);
  }));
  auto next_stored = stored.begin();
  for (uint32_t number = numbers.first; number < numbers.second; ++number) {
    if (next_stored != stored.end() && next_stored->number == number) {
      ++next_stored;
    } else {
      TK_RETURN_IF_ERROR(AddSegment(layout->plan, number, pager));
    }
  }
  return pager.Send();
}

Status ListUploads(Store& store, const v1::ListUploadsRequest& request,
                   Reply<v1::ListUploadsResponse> reply) {
  if (!request.project().empty()) TK_RETURN_IF_ERROR(CheckProject(request.project()));
  std::vector<std::pair<CheckpointRow, std::vector<bool>>> uploads;
  int64_t now_ms = 0;
  TK_RETURN_IF_ERROR(store.catalog().Read([&](Transaction& tx) {
    now_ms = tx.now_ms();
    for (CheckpointRow& upload : ListInState(tx, CheckpointState::kUploading)) {
      if (request.project().empty() || request.project() == upload.project) {
        upload.reserved_bytes -= TotalsOfSegments(tx, upload.id).pending_bytes;
        uploads.emplace_back(upload, WhichAreStored(tx, upload));
      }
    }
  }));

  for (const auto& [upload, stored] : uploads) {
    v1::ListUploadsResponse response;
    response.set_upload_id(upload.id);
    response.set_name(upload.name());
    response.set_began_unix_ms(upload.began_ms);
    response.set_lease_seconds_left(SaturatingSub(upload.lease_until_ms, now_ms) / 1000);
    response.set_reserved_bytes(upload.reserved_bytes);
    // An upload whose manifest cannot be read is still one that an operator needs to see.
    if (const auto layout = store.layouts().Get(store.objects(), upload); layout.ok()) {
      DescribeWriters((*layout)->plan, stored, response);
    }
    TK_RETURN_IF_ERROR(reply(response));
  }
  return OkStatus();
}

StatusOr<v1::AbortResponse> Abort(Store& store, const v1::AbortRequest& request) {
  TK_RETURN_IF_ERROR(store.catalog().Write([&](Transaction& tx) -> Status {
    const std::optional<CheckpointRow> row = FindCheckpoint(tx, request.upload_id());
    if (row && !row->committed_ms && row->state != CheckpointState::kUploading) return OkStatus();
    TK_ASSIGN_OR_RETURN(const CheckpointRow upload, RequireUpload(tx, request.upload_id()));
    AbortUpload(store, tx, upload, "aborted");
    return OkStatus();
  }));
  TK_RETURN_IF_ERROR(CollectFor(store, {&request.upload_id(), 1}));
  return v1::AbortResponse();
}

// This takes no lock. A renewal that an abort overtakes was too late anyway.
Status RenewIfStale(Store& store, const CheckpointRow& upload, int64_t now_ms,
                    std::chrono::milliseconds recently) {
  const std::chrono::milliseconds lease = store.settings().lease;
  if (std::abs(now_ms - upload.heard_ms) < std::min(recently, lease / 4).count()) return OkStatus();
  return store.catalog().Append(
      [&](Transaction& tx) { NoteHeard(tx, upload, now_ms, now_ms + lease.count()); });
}

StatusOr<v1::RenewResponse> Renew(Store& store, const v1::RenewRequest& request) {
  int64_t now_ms = 0;
  TK_ASSIGN_OR_RETURN(const auto row, store.catalog().Read([&](Transaction& tx) {
    now_ms = tx.now_ms();
    return FindCheckpoint(tx, request.id());
  }));
  if (row) {
    TK_RETURN_IF_ERROR(RequireUpload(row, request.id(), /*or_committed=*/false).status());
    TK_RETURN_IF_ERROR(RenewIfStale(store, *row, now_ms, std::chrono::milliseconds(500)));
    return v1::RenewResponse();
  }
  return store.catalog().Write([&](Transaction& tx) -> StatusOr<v1::RenewResponse> {
    const std::optional<std::string> checkpoint = FindLease(tx, request.id());
    std::optional<WatcherRow> watcher = FindWatcher(tx, request.id());
    if (!checkpoint && !watcher) return NoSuchUpload(request.id());
    if (checkpoint) PutLease(tx, request.id(), *checkpoint, store.NewLeaseEnd(tx));
    if (watcher) {
      watcher->until_ms = store.NewLeaseEnd(tx);
      PutWatcher(tx, *watcher);
    }
    return v1::RenewResponse();
  });
}

}  // namespace tensorkeep::server
