// Saying which checkpoints a command removed, and how to bring them back.
#pragma once

#include <vector>

#include "client/cli/json.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::cli {

// Prints a line for each removal, and then how to undo them. Prints nothing if there are none.
void PrintRemovals(const v1::Removals& removed, bool dry_run = false);

// Prints how to undo the removals, or why they cannot be undone.
void PrintHowToUndo(const v1::Removals& removed, bool dry_run);

// Returns text such as "tagged best, release", or "" if there are no tags.
std::string FormatTags(const v1::Removal& removal);

std::vector<JsonObject> ToJson(const v1::Removals& removed);

}  // namespace tensorkeep::cli
