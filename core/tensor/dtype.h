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
  // The fields of a unit whose bytes are reversed by a change of byte order.
  std::array<FieldRun, 2> fields;
  // The format of a float, or of each part of a complex number. Unset for other kinds.
  std::optional<FloatFormat> format;
  // Whether the dtype has no known big-endian form.
  bool little_endian_only = false;
};

std::span<const DtypeInfo> AllDtypes();

// Returns null for a dtype that this build does not know.
const DtypeInfo* FindDtype(v1::Dtype dtype);

// Aborts on an unknown dtype. Every dtype in a checked manifest is known.
const DtypeInfo& InfoOf(v1::Dtype dtype);

// Accepts a dtype's name or a common short form such as "bf16" or "half", ignoring case.
StatusOr<v1::Dtype> ParseDtype(std::string_view name);

// The size of every chunk of a shard but its last.
uint32_t ChunkBytes(v1::Dtype dtype);

}  // namespace tensorkeep
