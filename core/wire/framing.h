// Keeping a message's `data` field out of protobuf's hands, which would copy it. What travels is
// still ordinary protobuf.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/wire/stream.h"

namespace tensorkeep::wire {

// The bytes that go between a message's other fields and a `data` field of this size.
std::string DataFieldPrefix(uint64_t size);

struct SplitMessage {
  // A valid message by itself.
  std::string other_fields;
  // Points into the input.
  std::vector<Bytes> data;
};

// Accepts the fields in any order, cut into pieces anywhere.
StatusOr<SplitMessage> SplitDataField(const Payload& serialized);

}  // namespace tensorkeep::wire
