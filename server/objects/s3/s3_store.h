// Objects under a prefix of an S3 bucket.
#pragma once

#include <memory>

#include "core/os/os.h"
#include "server/objects/object_store.h"
#include "server/objects/s3/options.h"

namespace tensorkeep::server {

// An object is gathered in a nameless file of `spool`, and then put whole, so a put that fails can
// be repeated without its client. Sends nothing yet. `os` must outlive the store.
std::unique_ptr<ObjectStore> OpenS3Store(Os& os, const S3Options& options, const Path& spool);

}  // namespace tensorkeep::server
