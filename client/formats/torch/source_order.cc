#include "client/formats/torch/source_order.h"

#include <bit>
#include <cmath>
#include <set>

#include "client/formats/io/packing.h"
#include "client/formats/io/reader.h"
#include "client/formats/remedy.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::torch {
namespace {

// Whether the float looks byte-swapped. Swapping gives a float a random exponent, or makes a round
// number subnormal.
bool IsImplausible(const FloatFormat& format, uint64_t bits) {
  const uint64_t mantissa = bits & ((uint64_t{1} << format.mantissa_bits) - 1);
  const int highest = (1 << format.exponent_bits) - 1;
  const int exponent = static_cast<int>(bits >> format.mantissa_bits) & highest;
  // float16 has a narrow range, and real values reach the low end of it.
  const bool is_half = format.exponent_bits == 5;
  if (exponent == 0) return mantissa != 0 && (!is_half || mantissa < 0x100);
  if (exponent == highest) return mantissa != 0;
  const int power = exponent - format.bias;
  return power < -60 || power > (is_half ? 9 : 40);
}

// The number of bits that the integer in the low bytes of `bits` needs, without its sign.
int MagnitudeOf(v1::Dtype dtype, uint64_t bits) {
  const uint64_t number = Widen(dtype, bits);
  const bool is_negative = InfoOf(dtype).kind == DtypeInfo::Kind::kSigned && number >> 63 != 0;
  return static_cast<int>(std::bit_width(is_negative ? ~number : number));
}

uint64_t Reversed(uint64_t bits, size_t width) {
  return __builtin_bswap64(bits) >> (64 - 8 * width);
}

constexpr uint64_t kMostValues = 2048;
constexpr uint64_t kMostVotes = 16;

// Tallies the evidence for each byte order. Each tensor votes separately and has at most
// kMostVotes, because a mask of huge numbers, or a tensor of tiny ones, is implausible in its true
// order too.
struct OrderVotes {
  uint64_t for_little = 0;
  uint64_t for_big = 0;

  Status AddFloats(const FloatFormat& format, const BlobLocation::Extent& extent) {
    Reader reader(*extent.input, "a tensor", extent.offset);
    const size_t width = format.bytes();
    uint64_t count = 0;
    uint64_t against_little = 0;
    uint64_t against_big = 0;
    for (uint64_t i = std::min(kMostValues, extent.units.count()); i > 0; --i) {
      const uint64_t little = reader.Number(width);
      count += little != 0 ? 1 : 0;
      against_little += IsImplausible(format, little) ? 1 : 0;
      against_big += IsImplausible(format, Reversed(little, width)) ? 1 : 0;
    }
    const auto votes = [&](uint64_t against_other, uint64_t against_own) {
      return 8 * against_other > count && against_other > 4 * against_own
                 ? std::min(against_other, kMostVotes)
                 : 0;
    };
    for_little += votes(against_big, against_little);
    for_big += votes(against_little, against_big);
    return reader.status();
  }

  // Integers are mostly counts and indexes, which reversing makes far larger. Random bits, such as
  // packed weights and seeds, are as large in either order, and do not vote.
  Status AddIntegers(v1::Dtype dtype, const BlobLocation::Extent& extent) {
    Reader reader(*extent.input, "a tensor", extent.offset);
    const size_t width = NumberBytes(dtype);
    // The highest and the lowest integer stand in for infinity, and would look small reversed.
    const uint64_t lowest = uint64_t{1} << (8 * width - 1);
    const auto is_limit = [&](uint64_t bits) { return bits == lowest || bits == lowest - 1; };
    std::set<uint64_t> distinct;
    int64_t growth = 0;
    for (uint64_t i = std::min(kMostValues, extent.units.count()); i > 0; --i) {
      const uint64_t little = reader.Number(width);
      const uint64_t big = Reversed(little, width);
      if (little != big && !is_limit(little) && !is_limit(big) && distinct.insert(little).second)
        growth += MagnitudeOf(dtype, big) - MagnitudeOf(dtype, little);
    }
    // For random bits, the growth of each value has a mean of 0 and a deviation of 2.
    const auto count = static_cast<double>(distinct.size());
    if (static_cast<double>(std::abs(growth)) >= std::max({1.0, 2 * count, 8 * std::sqrt(count)}))
      (growth > 0 ? for_little : for_big) += std::min<uint64_t>(distinct.size(), kMostVotes);
    return reader.status();
  }
};

// Samples the tensors of floats or, if `of_floats` is false, those of integers.
StatusOr<OrderVotes> CollectVotes(const std::vector<const BlobLocation*>& all, bool of_floats) {
  constexpr size_t kMostBlobs = 64;
  std::vector<const BlobLocation*> chosen;
  std::ranges::copy_if(all, std::back_inserter(chosen), [&](const BlobLocation* location) {
    return InfoOf(location->dtype).format.has_value() == of_floats;
  });
  OrderVotes votes;
  for (size_t i = 0; i < chosen.size(); i += DivideUp(chosen.size(), kMostBlobs)) {
    const BlobLocation& location = *chosen[i];
    const std::optional<FloatFormat>& format = InfoOf(location.dtype).format;
    TK_RETURN_IF_ERROR(format ? votes.AddFloats(*format, location.extents[0])
                              : votes.AddIntegers(location.dtype, location.extents[0]));
  }
  return votes;
}

Status AskForOrder(std::string_view finding) {
  return Suggest(
      Remedy::kStateSourceOrder,
      Error(StatusCode::kFailedPrecondition, "it does not state its byte order, and {}", finding));
}

}  // namespace

v1::ByteOrder ChooseOrder(std::optional<v1::ByteOrder> shown, const ParseContext& context,
                          v1::File& file) {
  file.set_byte_order(shown.value_or(context.order.value_or(v1::BYTE_ORDER_LITTLE)));
  file.set_byte_order_assumed(!shown);
  return file.byte_order();
}

Status CheckDefaultOrder(const ParseContext& context, const Contents& contents) {
  if (context.order || !contents.file.byte_order_assumed()) return OkStatus();
  std::vector<const BlobLocation*> ordered;
  for (const BlobLocation& location : contents.locations) {
    if (NumberBytes(location.dtype) > 1 && !location.extents.empty() &&
        location.extents[0].units.count() > 0)
      ordered.push_back(&location);
  }
  // Floats are the more reliable sign, so integers decide only if the floats' votes tie.
  for (const bool of_floats : {true, false}) {
    TK_ASSIGN_OR_RETURN(const OrderVotes votes, CollectVotes(ordered, of_floats));
    if (votes.for_little > votes.for_big) return OkStatus();
    if (votes.for_big > votes.for_little) {
      return AskForOrder(fmt::format("its {} are plausible only as big-endian",
                                     of_floats ? "floats" : "integers"));
    }
  }
  // A file on a big-endian machine may well have been saved there.
  if (kNativeOrder == v1::BYTE_ORDER_BIG && !ordered.empty())
    return AskForOrder("its values do not show it");
  return OkStatus();
}

}  // namespace tensorkeep::formats::torch
