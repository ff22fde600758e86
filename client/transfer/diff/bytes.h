// Comparing the bytes of two checkpoints that belong to no named blob or view.
#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "client/transfer/diff/diff.h"

namespace tensorkeep {

struct InspectedSource {
  const Source& source;
  // The statistics of each blob, in the manifest's order.
  std::span<const v1::BlobStats> stats;
};

// Appends the changes in what pushed files hold besides their tensors and states, such as metadata,
// graphs and pickled objects, and in the storages of tensors that are not interpreted.
Status DiffBytes(const InspectedSource& before, const InspectedSource& after,
                 const std::stop_token& stop, std::vector<OtherChange>& changes);

}  // namespace tensorkeep
