#include "client/formats/torch/source_order.h"

#include "client/formats/io/reader.h"
#include "core/dtype.h"

namespace tensorkeep::formats::torch {
namespace {

// Reversing a float's bytes gives it an exponent at random, or makes a round number subnormal.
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

// Each tensor speaks by itself, and none loudly: a mask of huge numbers, or a tensor of tiny ones,
// is implausible in its true order too.
struct OrderVotes {
  uint64_t for_little = 0;
  uint64_t for_big = 0;

  Status Add(const FloatFormat& format, const BlobLocation::Extent& extent) {
    constexpr uint64_t kMostValues = 2048;
    constexpr uint64_t kMostVotes = 16;
    Reader reader(*extent.input, "a tensor", extent.offset);
    const size_t width = format.bytes();
    uint64_t count = 0;
    uint64_t against_little = 0;
    uint64_t against_big = 0;
    for (uint64_t i = std::min(kMostValues, extent.units.count()); i > 0; --i) {
      const uint64_t little = reader.Number(width);
      count += little != 0 ? 1 : 0;
      against_little += IsImplausible(format, little) ? 1 : 0;
      against_big += IsImplausible(format, __builtin_bswap64(little) >> (64 - 8 * width)) ? 1 : 0;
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
};

}  // namespace

v1::ByteOrder ChooseOrder(std::optional<v1::ByteOrder> shown, const Candidate& candidate,
                          v1::File& file) {
  file.set_byte_order(shown.value_or(candidate.order.value_or(v1::BYTE_ORDER_LITTLE)));
  file.set_byte_order_assumed(!shown);
  return file.byte_order();
}

Status CheckDefaultOrder(const Candidate& candidate, const Contents& contents) {
  constexpr size_t kMostBlobs = 64;
  if (candidate.order || !contents.file.byte_order_assumed()) return OkStatus();
  std::vector<const BlobLocation*> floats;
  for (const BlobLocation& location : contents.locations) {
    const DtypeInfo& info = InfoOf(location.dtype);
    if (info.format && info.format->bytes() > 1 && !location.extents.empty())
      floats.push_back(&location);
  }
  OrderVotes votes;
  for (size_t i = 0; i < floats.size(); i += DivideUp(floats.size(), kMostBlobs)) {
    if (const std::optional<FloatFormat>& format = InfoOf(floats[i]->dtype).format)
      TK_RETURN_IF_ERROR(votes.Add(*format, floats[i]->extents[0]));
  }
  if (votes.for_big <= votes.for_little) return OkStatus();
  return Error(
      StatusCode::kFailedPrecondition,
      "it does not state its byte order, and its floats are plausible only as big-endian. "
      "If it was saved on s390x, give --source-order big; otherwise --source-order little");
}

}  // namespace tensorkeep::formats::torch
