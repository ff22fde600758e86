// Caffe2's files. Their values are in protobuf fields, and so little-endian.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats::caffe2 {

// A minidb: a sequence of keys and BlobProtos, with their lengths in the writer's byte order.
extern const Format kMinidb;
// An init net: a NetDef whose operators each create one tensor from their arguments.
extern const Format kInitNet;

}  // namespace tensorkeep::formats::caffe2
