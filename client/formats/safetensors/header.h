// The JSON at the start of a safetensors file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/box.h"
#include "core/status.h"

namespace tensorkeep::formats::safetensors {

inline constexpr std::string_view kMetadataKey = "__metadata__";

struct Header {
  struct Tensor {
    std::string name;
    std::string dtype;
    Dims shape;
    // From the start of the data.
    uint64_t begin;
    uint64_t end;
  };

  // Checks the JSON's structure, but not what it says. Any input is safe, and takes memory in
  // proportion to the result.
  static StatusOr<Header> Parse(std::string_view json);

  // Compact, and padded with spaces to a multiple of 8 bytes.
  std::string Serialize() const;

  std::map<std::string, std::string> metadata;
  std::vector<Tensor> tensors;
};

}  // namespace tensorkeep::formats::safetensors
