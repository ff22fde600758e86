// What `tag`, `mark` and `metric` have in common.
#pragma once

#include "client/cli/command.h"

namespace tensorkeep::cli {

// Applies the request to the parameter NAME, and prints the checkpoint's labels.
Status Relabel(const Invocation& call, v1::LabelRequest request);

}  // namespace tensorkeep::cli
