// The byte order of a PyTorch archive, which older writers did not record.
#pragma once

#include <optional>

#include "client/formats/format.h"

namespace tensorkeep::formats::torch {

// Records and returns the file's order: the one that it shows, or else the one that the user gave,
// or else little-endian.
v1::ByteOrder ChooseOrder(std::optional<v1::ByteOrder> shown, const ParseContext& context,
                          v1::File& file);

// Where little-endian was only a default, samples the values, and refuses the file if they make
// sense only the other way round. A big-endian machine also refuses it if they make sense both
// ways. That is FAILED_PRECONDITION, since the file itself is sound.
Status CheckDefaultOrder(const ParseContext& context, const Contents& contents);

}  // namespace tensorkeep::formats::torch
