// Uploads in flight: what they lack, and ending them without a commit.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// Returns the upload's layout. If its manifest is gone because the upload has ended, the error says
// so instead of reporting damage.
StatusOr<std::shared_ptr<const Layout>> LayoutOfUpload(Store& store, const CheckpointRow& upload);

// Renews the lease of an upload, as it was read at `now_ms`, unless that was done within `recently`
// and within a quarter of a lease. All writers share the upload's row, so they spare it this way.
Status RenewIfStale(Store& store, const CheckpointRow& upload, int64_t now_ms,
                    std::chrono::milliseconds recently);

Status ListMissing(Store& store, const v1::ListMissingRequest& request,
                   Reply<v1::ListMissingResponse> reply);
Status ListUploads(Store& store, const v1::ListUploadsRequest& request,
                   Reply<v1::ListUploadsResponse> reply);
StatusOr<v1::AbortResponse> Abort(Store& store, const v1::AbortRequest& request);

// Renews an upload's lease or a reader's.
StatusOr<v1::RenewResponse> Renew(Store& store, const v1::RenewRequest& request);

}  // namespace tensorkeep::server
