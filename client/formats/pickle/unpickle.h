// Reading a pickle as data.
#pragma once

#include <deque>
#include <memory>

#include "client/formats/io/reader.h"
#include "client/formats/pickle/value.h"

namespace tensorkeep::formats::pickle {

struct Pickle {
  std::deque<Value> values;
  const Value* root = nullptr;
};

// Parses one pickle, and leaves the reader just after it. Safe on untrusted input: time and memory
// are proportional to its size. For `order`, see ReadInstruction.
StatusOr<std::unique_ptr<const Pickle>> Unpickle(Reader& reader,
                                                 v1::ByteOrder order = v1::BYTE_ORDER_LITTLE);

}  // namespace tensorkeep::formats::pickle
