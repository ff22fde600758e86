// Recording which checkpoints are damaged.
#pragma once

#include <string>
#include <string_view>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Keeps an earlier description. NOT_FOUND if the checkpoint has been deleted and released.
Status MarkDamaged(Store& store, const std::string& id, std::string_view damage);

// Checks the chunks that other checkpoints than `finder` take from a damaged segment, and marks
// those that are affected. Otherwise retention could take the last sound checkpoint, and keep a
// damaged one as the healthy one.
Status MarkSharers(Store& store, const Hash& segment, const std::string& finder);

}  // namespace tensorkeep::server
