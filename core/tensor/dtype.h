// What Tensorkeep knows about each type of element.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// A binary floating-point format: a sign bit, an exponent and a mantissa.
struct FloatFormat {
  enum class Specials : uint8_t {
    kIeee,               // The highest exponent holds Inf and NaN.
    kAllOnesIsNan,       // No Inf.
    kNegativeZeroIsNan,  // No Inf.
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;
  bool has_sign = true;

  constexpr int bytes() const { return (exponent_bits + mantissa_bits + (has_sign ? 1 : 0)) / 8; }
};

// `count` numbers of `width` bytes each, from byte `offset` of a unit.
struct FieldRun {
  uint16_t offset = 0;
  uint8_t width = 0;
  uint8_t count = 0;
};

struct DtypeInfo {
  enum class Kind : uint8_t {
    kBool,
    kSigned,
    kUnsigned,
    kFloat,
    kComplex,
    kPacked,
    kBlock,
    kBytes
  };

  v1::Dtype dtype;
  std::string_view name;
  Kind kind;
  // A unit is the smallest addressable piece: an element, a group of packed values, or a block.
  uint32_t unit_bytes;
  uint32_t unit_elements;
  // What a change of byte order reverses in each unit.
  std::array<FieldRun, 2> fields;
  // Of a float, or of each part of a complex number.
  std::optional<FloatFormat> format;
  // Nobody knows what a change of byte order should reverse.
  bool little_only = false;
};

std::span<const DtypeInfo> AllDtypes();

// Null for a value that this build does not know.
const DtypeInfo* FindDtype(v1::Dtype dtype);

// Requires a known dtype, as all of a checked manifest's are.
const DtypeInfo& InfoOf(v1::Dtype dtype);

// By its name, or by a usual short form such as "bf16" or "half", in any case.
StatusOr<v1::Dtype> ParseDtype(std::string_view name);

// The size of every chunk of a shard but its last.
uint32_t ChunkBytes(v1::Dtype dtype);

}  // namespace tensorkeep
