// ONNX's 6-bit floats. Four of them share three bytes, as in a blob. But a file either truncates
// the last group, or stores each value as a separate number.
#pragma once

#include <cstdint>
#include <string>

#include "client/formats/contents.h"
#include "client/formats/protobuf/repeated.h"

namespace tensorkeep::formats::onnx {

bool IsSixBit(v1::Dtype dtype);

// Returns the size in an ONNX file of the packed values of a blob of any dtype.
uint64_t PackedBytes(const v1::Blob& blob);

// Records that the blob's packed values lie at `offset` of `file`, which must be long enough.
// `data_file` becomes Placement::data_file.
void LocatePacked(const InputPtr& file, uint64_t offset, const std::string& data_file,
                  uint32_t blob, Contents& contents);

// Finds the blob's 6-bit values in runs of varints, one for each value.
Status LocateSixBitNumbers(const std::vector<protobuf::Run>& runs, uint32_t blob,
                           Contents& contents);

}  // namespace tensorkeep::formats::onnx
