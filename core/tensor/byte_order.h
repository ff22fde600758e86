// Converting between byte orders. Conversion moves bits and never casts.
#pragma once

#include <bit>
#include <string_view>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// The byte order of all stored data.
inline constexpr v1::ByteOrder kCanonicalOrder = v1::BYTE_ORDER_LITTLE;

inline constexpr v1::ByteOrder kNativeOrder =
    std::endian::native == std::endian::little ? v1::BYTE_ORDER_LITTLE : v1::BYTE_ORDER_BIG;

// Refuses an order that is unstated or unknown.
Status CheckByteOrder(v1::ByteOrder order);

// Returns "little-endian" or "big-endian".
std::string_view NameOf(v1::ByteOrder order);

// Refuses big-endian order for a dtype that has no known form in it.
Status CheckDtypeSupportsOrder(v1::Dtype dtype, v1::ByteOrder order);

// Whether values of this dtype have different bytes in the two orders given.
bool NeedsConversion(v1::Dtype dtype, v1::ByteOrder from, v1::ByteOrder to);

// Converts `units` in place. It must hold a whole number of the dtype's units.
void ConvertOrder(v1::Dtype dtype, v1::ByteOrder from, v1::ByteOrder to, MutableBytes units);

}  // namespace tensorkeep
