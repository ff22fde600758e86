// An object store that keeps no segment, to measure all of a save but the disk.
#pragma once

#include <memory>

#include "server/objects/object_store.h"

namespace tensorkeep::bench {

// Other objects go to `rest`.
std::unique_ptr<server::ObjectStore> DiscardSegments(std::unique_ptr<server::ObjectStore> rest);

}  // namespace tensorkeep::bench
