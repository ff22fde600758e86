// Reducing a state that Python saved to what one process, and so one file, has of it.
#pragma once

#include <string>
#include <vector>

#include "client/transfer/pull/conversion.h"

namespace tensorkeep {

// Where ranks saved different values, keeps the lowest rank's. The others' tensors are named
// rankN:NAME, and stay only if a glob in `only` has a colon. An instance of a subclass becomes
// the built-in container or the tensor that it is, a dataclass a dict, and an enum's member its
// value. Returns what the user should be told of that.
std::vector<std::string> MakePlain(const v1::Manifest& manifest,
                                   const std::vector<std::string>& only, Candidates& candidates);

}  // namespace tensorkeep
