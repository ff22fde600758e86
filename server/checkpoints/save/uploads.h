// Uploads in flight: what they lack, and ending them without a commit.
#pragma once

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// Tells that the upload has ended, if that is why its manifest is gone.
StatusOr<std::shared_ptr<const Layout>> LayoutOfUpload(Store& store, const CheckpointRow& upload);

Status ListMissing(Store& store, const v1::ListMissingRequest& request,
                   Reply<v1::ListMissingResponse> reply);
Status ListUploads(Store& store, const v1::ListUploadsRequest& request,
                   Reply<v1::ListUploadsResponse> reply);
StatusOr<v1::AbortResponse> Abort(Store& store, const v1::AbortRequest& request);

// For readers' leases too.
StatusOr<v1::RenewResponse> Renew(Store& store, const v1::RenewRequest& request);

}  // namespace tensorkeep::server
