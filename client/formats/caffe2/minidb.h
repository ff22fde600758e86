// What reading and writing a minidb share.
#pragma once

#include <cstdint>
#include <string_view>

#include "client/formats/format.h"

namespace tensorkeep::formats::caffe2 {

// In a key, separates the tensor's name from the chunk's number.
inline constexpr std::string_view kChunkMark = "#%";

// The type name of an entry that is kept whole, under its key.
inline constexpr std::string_view kWholeEntry = "caffe2.Entry";

// Fields of a TensorProto.
inline constexpr uint64_t kByteDataField = 5;
inline constexpr uint64_t kRawDataField = 13;
inline constexpr uint64_t kDataFormatField = 15;

// The minidb implementations of Format::check_holds and Format::compose.
Status CheckHolds(const WantedTensor& tensor, const v1::Blob& blob);
StatusOr<Output> Compose(const Composition& composition);

}  // namespace tensorkeep::formats::caffe2
