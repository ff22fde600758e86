// Recording which checkpoints are damaged.
#pragma once

#include <string>
#include <string_view>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Marks the checkpoint as damaged, keeping any earlier description. Returns NOT_FOUND if the
// checkpoint has been deleted and released.
Status MarkDamaged(Store& store, const std::string& id, std::string_view damage);

// Checks the chunks that checkpoints other than `finder` use from a damaged segment, and marks the
// affected checkpoints as damaged. Otherwise retention could remove the last sound checkpoint, and
// keep a damaged one as the healthy one.
Status MarkSharers(Store& store, const Hash& segment, const std::string& finder);

}  // namespace tensorkeep::server
