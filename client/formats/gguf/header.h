// The header of a GGUF file: everything before its data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/io/input.h"
#include "core/tensor/box.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats::gguf {

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr std::string_view kAlignmentKey = "general.alignment";

struct Header {
  // A key with its value: bytes [begin, end) of the file.
  struct Pair {
    std::string key;
    uint64_t begin;
    uint64_t end;
    // The bits of the value, if it is a single number.
    uint64_t number;
  };

  struct Tensor {
    std::string name;
    // Row-major: the reverse of the file's order.
    Dims shape;
    uint64_t type;
    // Relative to the start of the data.
    uint64_t offset;
  };

  static StatusOr<Header> Read(const Input& file);

  // Returns the header's bytes, with every number converted to the byte order `to`.
  StatusOr<std::string> TextIn(const Input& file, v1::ByteOrder to) const;

  std::optional<uint64_t> FindNumber(std::string_view key) const;

  v1::ByteOrder order = v1::BYTE_ORDER_LITTLE;
  std::vector<Pair> pairs;
  std::vector<Tensor> tensors;
  // The header's size, without the padding that follows it.
  uint64_t size = 0;
  uint64_t alignment = 32;
};

}  // namespace tensorkeep::formats::gguf
