// A tensor's values in a repeated protobuf field, packed or not.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/formats/contents.h"
#include "client/formats/protobuf/wire.h"

namespace tensorkeep::formats::protobuf {

// Adjacent occurrences of one field.
struct Run {
  uint64_t number;
  Wire wire;
  // For Wire::kBytes, the values alone. For other wire types, the values with their tags.
  Span bytes;
};

// Notes where the fields of a message lie, before it is known which of them matters.
class Runs {
 public:
  void Add(const Field& field);
  std::vector<Run> Of(uint64_t number) const;

 private:
  std::vector<Run> runs_;
};

// How a field holds each number. Raw bytes are an array of them.
enum class Element : uint8_t { kRaw, kFloat, kDouble, kVarint };

// Gathers one blob's values from runs, in their order.
class ValueGatherer {
 public:
  // `blob` is an index into `contents`. The file holds its values as `dtype`, which may be narrower
  // than the blob's.
  ValueGatherer(Contents& contents, uint32_t blob, v1::Dtype dtype)
      : contents_(contents), blob_(blob), dtype_(dtype) {}

  // Appends the values of the runs. Unless they are a plain array, it reads them once to count
  // them.
  Status AddNumbers(Reader& reader, const std::vector<Run>& runs, Element element);

  // Returns the size of the values gathered so far, in bytes of `dtype`.
  uint64_t size() const { return size_; }

  // Records the blob's location. Fails if the number of values does not match its shape.
  Status Finish();

 private:
  Status AddRun(Reader& reader, const Run& run, Element element);
  void Place(const Run& run, uint64_t size, const v1::Packing* packing);

  Contents& contents_;
  const uint32_t blob_;
  const v1::Dtype dtype_;
  std::vector<InputPtr> parts_;
  uint64_t size_ = 0;
};

// Adds a tensor of strings, one for each run. The strings also stay in the file's framing.
Status AddStrings(Contents& contents, v1::Blob blob, const std::vector<Run>& runs);

}  // namespace tensorkeep::formats::protobuf
