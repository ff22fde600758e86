// Drawing about 1% of a checkpoint, from which the server predicts how well it compresses.
#pragma once

#include <absl/functional/function_ref.h>

#include "core/manifest/source.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

// Calls `send` with each sample, which it may move from. `manifest` is the source's, with any
// stored dtypes set.
Status DrawSamples(const Source& source, const v1::Manifest& manifest,
                   absl::FunctionRef<Status(v1::EstimateRequest::Sample&)> send);

}  // namespace tensorkeep
