#include "core/tensor/byte_order.h"

#include <algorithm>

#include "core/tensor/dtype.h"
#include "core/tensor/kernels/kernels.h"

namespace tensorkeep {

Status CheckByteOrder(v1::ByteOrder order) {
  if (order == v1::BYTE_ORDER_LITTLE || order == v1::BYTE_ORDER_BIG) return OkStatus();
  return Invalid("no byte order is stated; set BYTE_ORDER_LITTLE or BYTE_ORDER_BIG");
}

std::string_view NameOf(v1::ByteOrder order) {
  return order == v1::BYTE_ORDER_BIG ? "big-endian" : "little-endian";
}

Status CheckDtypeSupportsOrder(v1::Dtype dtype, v1::ByteOrder order) {
  if (order != v1::BYTE_ORDER_BIG || !InfoOf(dtype).little_endian_only) return OkStatus();
  return Invalid("{} has no known big-endian form; use little-endian order", InfoOf(dtype).name);
}

bool NeedsConversion(v1::Dtype dtype, v1::ByteOrder from, v1::ByteOrder to) {
  return from != to && InfoOf(dtype).fields[0].count != 0;
}

void ConvertOrder(v1::Dtype dtype, v1::ByteOrder from, v1::ByteOrder to, MutableBytes units) {
  if (!NeedsConversion(dtype, from, to)) return;
  const DtypeInfo& info = InfoOf(dtype);
  if (info.kind != DtypeInfo::Kind::kBlock) {
    const size_t width = info.fields[0].width;
    BestKernels().reverse(units.data(), units.size() / width, width);
    return;
  }
  for (size_t block = 0; block < units.size(); block += info.unit_bytes) {
    for (const FieldRun& run : info.fields) {
      for (size_t i = 0; i < run.count; ++i) {
        std::ranges::reverse(units.subspan(block + run.offset + i * run.width, run.width));
      }
    }
  }
}

}  // namespace tensorkeep
