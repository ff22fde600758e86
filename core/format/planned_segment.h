// A segment of a plan as the protocol carries it: the server describes it, and a writer lists its
// chunks from that.
#pragma once

#include <cstdint>
#include <vector>

#include "core/format/plan.h"
#include "core/manifest/source.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

void DescribeSegment(const Plan& plan, uint32_t number, v1::Segment& segment);

// Where a chunk's bytes are found in a Source.
struct PlannedChunk {
  Selection from;
  uint64_t size;
};

// Returns the same chunks, in the same order, as Plan::ChunksOf.
StatusOr<std::vector<PlannedChunk>> ChunksOf(const v1::Segment& segment);

uint64_t BytesOf(const v1::Segment& segment);

}  // namespace tensorkeep
