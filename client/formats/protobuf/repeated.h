// A tensor's values in a repeated protobuf field, packed or not.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/formats/contents.h"
#include "client/formats/protobuf/wire.h"

namespace tensorkeep::formats::protobuf {

// Occurrences of one field that follow one another with nothing between.
struct Run {
  uint64_t number;
  Wire wire;
  // Of the values alone for Wire::kBytes; otherwise with their tags.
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
  // The blob is in `contents`. The file holds its values as `dtype`, which may be narrower.
  ValueGatherer(Contents& contents, uint32_t blob, v1::Dtype dtype)
      : contents_(contents), blob_(blob), dtype_(dtype) {}

  // Reads varints through once, to count them.
  Status AddNumbers(Reader& reader, const std::vector<Run>& runs, Element element);

  // In bytes of `dtype`.
  uint64_t size() const { return size_; }

  // Refuses too few values, or too many.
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

// Adds a tensor of strings, one for each run. The file keeps its own copy of them.
Status AddStrings(Contents& contents, v1::Blob blob, const std::vector<Run>& runs);

}  // namespace tensorkeep::formats::protobuf
