// Saying which checkpoints a command removed, and how to bring them back.
#pragma once

#include <vector>

#include "client/cli/json.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::cli {

// A line for each, and then the way to undo it. Prints nothing if there are none.
void PrintRemovals(const v1::Removals& removed, bool dry_run = false);

// Only the way to undo it, or why there is none.
void PrintHowToUndo(const v1::Removals& removed, bool dry_run);

// "tagged best, release", or "".
std::string FormatTags(const v1::Removal& removal);

std::vector<JsonObject> ToJson(const v1::Removals& removed);

}  // namespace tensorkeep::cli
