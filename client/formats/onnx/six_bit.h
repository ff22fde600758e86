// ONNX's 6-bit floats. Four of them share three bytes, as in a blob, but a file cuts the last group
// short, or gives each value a number of its own.
#pragma once

#include <cstdint>
#include <string>

#include "client/formats/contents.h"
#include "client/formats/protobuf/repeated.h"

namespace tensorkeep::formats::onnx {

bool IsSixBit(v1::Dtype dtype);

// The bytes that a file takes for the packed values of a blob of any dtype.
uint64_t PackedBytes(const v1::Blob& blob);

// Finds the blob's packed values at `offset` of `file`, which has room for them. `data_file` is as
// in Placement.
void LocatePacked(const InputPtr& file, uint64_t offset, const std::string& data_file,
                  uint32_t blob, Contents& contents);

// Finds the blob's 6-bit values in runs of varints, one for each value.
Status LocateSixBitNumbers(const std::vector<protobuf::Run>& runs, uint32_t blob,
                           Contents& contents);

}  // namespace tensorkeep::formats::onnx
