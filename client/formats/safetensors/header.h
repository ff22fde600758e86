// The JSON at the start of a safetensors file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/io/input.h"
#include "core/base/status.h"
#include "core/tensor/box.h"

namespace tensorkeep::formats::safetensors {

inline constexpr std::string_view kMetadataKey = "__metadata__";
// This key of the metadata only names the framework that wrote the file.
inline constexpr const char* kFrameworkKey = "format";
inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;

struct Header {
  struct Tensor {
    std::string name;
    std::string dtype;
    Dims shape;
    // The tensor's bytes are [begin, end), relative to the start of the data.
    uint64_t begin;
    uint64_t end;
  };

  // Parses the JSON, and checks its structure but not its values. Safe on untrusted input: memory
  // is proportional to the result.
  static StatusOr<Header> Parse(std::string_view json);

  // Parses the header of a file, and sets `data_start`.
  static StatusOr<Header> Read(const Input& file);

  // Returns all of a file that precedes its data: the length, and then the JSON, which is compact
  // and padded with spaces to a multiple of 8 bytes.
  StatusOr<std::string> SerializeWithLength() const;

  std::map<std::string, std::string> metadata;
  std::vector<Tensor> tensors;
  uint64_t data_start = 0;
};

}  // namespace tensorkeep::formats::safetensors
