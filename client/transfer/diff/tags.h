// What `diff` knows of the tags that Python's saves use. See "Tags in the state tree" in
// docs/stored-format.md. A stored tag may have any children, so each function checks them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/manifest/state.h"

namespace tensorkeep {

// Returns the tree without the nodes that only help a restore, such as a tensor's strides or an
// optimizer's list of parameters. An optimizer's state is keyed by its parameters' names, as its
// tensors are named.
State WithoutRestoreHints(const State& state);

// Returns what child `index` of a tagged node says about the value, such as "class". The result is
// "" for a child that is the value or a part of it, and nullopt for an unknown tag.
std::optional<std::string_view> RoleOfChild(const State& tagged, size_t index);

bool DiffersByRank(const State& state);

// Returns each rank's value, or null for a rank that has none. Requires DiffersByRank(state).
std::vector<const State*> ValuesByRank(const State& state);

}  // namespace tensorkeep
