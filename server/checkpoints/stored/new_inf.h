// Telling a tensor that has overflowed from one that holds Inf by design, such as a mask.
#pragma once

#include <span>
#include <string>

#include "server/catalog/tables/objects.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// The name of a tensor of several elements that has more Inf than it had in the last healthy
// checkpoint before this one, or "" if there is none. A tensor that is new, or that had Inf and has
// changed its size, does not count. `segments` are all of the checkpoint's, or the upload's.
//
// Reads nothing unless the checkpoint holds Inf, and then only manifests and indexes.
StatusOr<std::string> FindNewInf(Store& store, const CheckpointRow& row,
                                 std::span<const SegmentRow> segments,
                                 const std::optional<CheckpointRow>& last_healthy);

}  // namespace tensorkeep::server
