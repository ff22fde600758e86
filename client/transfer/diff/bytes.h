// Comparing the bytes of two checkpoints that no name reaches.
#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "client/transfer/diff/diff.h"

namespace tensorkeep {

struct InspectedSource {
  const Source& source;
  // One for each blob.
  std::span<const v1::BlobStats> stats;
};

// Appends the changes in what pushed files hold besides their tensors and states, such as metadata,
// graphs and pickled objects, and in the storages of tensors that are not interpreted.
Status DiffBytes(const InspectedSource& before, const InspectedSource& after,
                 const std::stop_token& stop, std::vector<OtherChange>& changes);

}  // namespace tensorkeep
