// Reads the chunks of a segment from a Source.
#pragma once

#include <cstdint>
#include <span>
#include <stop_token>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/base/hash.h"
#include "core/format/planned_segment.h"
#include "core/manifest/source.h"
#include "core/wire/stream.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

// Visits the chunks in order, in groups of up to 1 MiB, as a payload with one piece for each. A
// piece is the source's own memory where that has the bytes in `order`, and otherwise a pooled
// buffer that the payload owns.
Status ForEachGroup(const Source& source, std::span<const PlannedChunk> chunks, v1::ByteOrder order,
                    absl::FunctionRef<Status(wire::Payload&)> visit);

// Returns the checksum of the segment's chunks in `source`, for comparison with the one in
// v1::BeginResponse::Stored.
StatusOr<Hash> ChecksumOf(const v1::Segment& segment, const Source& source,
                          const std::stop_token& stop);

}  // namespace tensorkeep
