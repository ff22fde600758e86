// Choosing the source of the keys, in the same order as Amazon's tools. docs/s3.md lists that
// order.
#pragma once

#include <memory>

#include "core/os/os.h"
#include "server/objects/s3/keys/keys.h"
#include "server/objects/s3/options.h"

namespace tensorkeep::server {

// Returns the first source that is configured. If that one fails, now or later, no other takes its
// place, since the server would then act as someone else. No instance metadata service is ever
// asked. This call only reads variables and files. `os` must outlive the result.
StatusOr<std::unique_ptr<KeySource>> FindKeys(Os& os, const S3Options& options);

}  // namespace tensorkeep::server
