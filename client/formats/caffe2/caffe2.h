// Caffe2's files. Their values are in protobuf fields, and so little-endian.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats::caffe2 {

// Entries of a key and a BlobProto, each behind its length in the writer's order.
extern const Format kMinidb;
// A NetDef whose operators each make one tensor from their arguments.
extern const Format kInitNet;

}  // namespace tensorkeep::formats::caffe2
