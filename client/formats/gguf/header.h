// All of a GGUF file that stands before its data.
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
    // If the value is one number: its bits.
    uint64_t number;
  };

  struct Tensor {
    std::string name;
    // Row-major: the reverse of the file's order.
    Dims shape;
    uint64_t type;
    // From the start of the data.
    uint64_t offset;
  };

  static StatusOr<Header> Read(const Input& file);

  // The file's first `size` bytes, with every number in `order`.
  StatusOr<std::string> TextIn(const Input& file, v1::ByteOrder to) const;

  std::optional<uint64_t> FindNumber(std::string_view key) const;

  v1::ByteOrder order = v1::BYTE_ORDER_LITTLE;
  std::vector<Pair> pairs;
  std::vector<Tensor> tensors;
  // Without the padding that follows.
  uint64_t size = 0;
  uint64_t alignment = 32;
};

}  // namespace tensorkeep::formats::gguf
