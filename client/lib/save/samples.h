// Drawing about 1% of a checkpoint, from which the server predicts how well it compresses, or some
// whole chunks, from which it predicts their deltas.
#pragma once

#include <absl/functional/function_ref.h>

#include "core/manifest/source.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

// Calls `send` with each sample, which it may move from. `manifest` is the source's, with any
// stored dtypes set.
Status DrawSamples(const Source& source, const v1::Manifest& manifest,
                   absl::FunctionRef<Status(v1::EstimateRequest::Sample&)> send);

// The same for whole chunks of the plan: all of them, or about 256 MiB spread evenly.
Status DrawChunkSamples(const Source& source,
                        const google::protobuf::RepeatedPtrField<v1::Segment>& plan,
                        absl::FunctionRef<Status(v1::EstimateRequest::ChunkSample&)> send);

}  // namespace tensorkeep
