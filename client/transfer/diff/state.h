// Comparing the plain values of two state trees.
#pragma once

#include <vector>

#include "client/transfer/diff/diff.h"

namespace tensorkeep {

// Lists the plain values, and the types of containers, that differ. Tensors that came or went are
// not listed, since the comparison of blobs finds those.
std::vector<OtherChange> DiffStates(const v1::Manifest& before, const v1::Manifest& after);

// Lists all plain values of the state, each as if it had been added. A dict is listed key by key.
std::vector<OtherChange> ListPlainValues(const v1::Manifest& manifest);

}  // namespace tensorkeep
