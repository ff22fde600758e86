// An ObjectStore that keeps its objects under a prefix of an S3 bucket.
#pragma once

#include <memory>

#include "core/os/os.h"
#include "server/objects/object_store.h"
#include "server/objects/s3/keys/keys.h"
#include "server/objects/s3/options.h"

namespace tensorkeep::server {

// Each object is buffered in an unnamed file in the folder `spool` and then sent in one PUT, so a
// failed PUT can be retried without the client. This call sends no request. `os` must outlive the
// store.
std::unique_ptr<ObjectStore> OpenS3Store(Os& os, const S3Options& options, SharedKeys keys,
                                         const Path& spool);

}  // namespace tensorkeep::server
