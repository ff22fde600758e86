// The values of a state tree as text: for people to read, and for telling whether two are equal.
#pragma once

#include <string>

#include "core/manifest/state.h"

namespace tensorkeep {

// In both functions, `state` is a part of the manifest's tree, and tensors appear by name.

// Returns the value much as Python writes it, cut short if it is long.
std::string DescribeValue(const v1::Manifest& manifest, const State& state);

// Returns a string that is equal for equal values, and only for those. The order within a set makes
// no difference.
std::string IdentifyValue(const v1::Manifest& manifest, const State& state);

}  // namespace tensorkeep
