// Encodes and decodes a message's `data` field by hand, because protobuf would copy it. The bytes
// on the wire are still ordinary protobuf.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/wire/stream.h"

namespace tensorkeep::wire {

// Returns the tag and length that precede a `data` field of this size.
std::string DataFieldPrefix(uint64_t size);

struct SplitMessage {
  // All fields but `data`, which form a valid serialized message.
  std::string other_fields;
  // The pieces of the `data` field. They point into the input.
  std::vector<Bytes> data;
};

// Separates the `data` field from the others. The fields may come in any order, and the pieces of
// `serialized` may be cut anywhere.
StatusOr<SplitMessage> SplitDataField(const Payload& serialized);

}  // namespace tensorkeep::wire
