// ONNX: one protobuf message, whose tensors hold their values raw, in typed fields or in other
// files. All little-endian.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats::onnx {

extern const Format kFormat;

}  // namespace tensorkeep::formats::onnx
