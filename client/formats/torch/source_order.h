// The byte order of a PyTorch archive, which older writers did not record.
#pragma once

#include <optional>

#include "client/formats/format.h"

namespace tensorkeep::formats::torch {

// Records and returns the file's byte order: `shown` if the file states one, or else the one that
// the user gave, or else little-endian.
v1::ByteOrder ChooseOrder(std::optional<v1::ByteOrder> shown, const ParseContext& context,
                          v1::File& file);

// If little-endian was assumed by default, samples the values, and refuses the file if they are
// plausible only as big-endian. A big-endian machine also refuses it if the sample is inconclusive.
// The error is FAILED_PRECONDITION, since the file itself is intact.
Status CheckDefaultOrder(const ParseContext& context, const Contents& contents);

}  // namespace tensorkeep::formats::torch
