// Reduces a state that Python saved to the plain values of one rank, which a single file can hold.
#pragma once

#include <string>
#include <vector>

#include "client/transfer/pull/conversion.h"

namespace tensorkeep {

// Simplifies `candidates`, and returns notes for the user about what changed. Where ranks saved
// different values, keeps the lowest rank's and drops the others' tensors, which are named
// rankN:NAME. An instance of a subclass becomes its built-in container or tensor, a dataclass
// becomes a dict, and an enum member becomes its value. Changes nothing if a pattern in `only` has
// a colon, since such a pattern selects by rank.
std::vector<std::string> SimplifyState(const v1::Manifest& manifest,
                                       const std::vector<std::string>& only,
                                       Candidates& candidates);

}  // namespace tensorkeep
