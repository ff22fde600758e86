#include "client/lib/save/differences.h"

#include "client/lib/save/chunks.h"
#include "core/tensor/byte_order.h"

namespace tensorkeep {

std::optional<DifferenceMaker::Difference> DifferenceMaker::Make(const PlannedChunk& chunk,
                                                                 Base::Place place, Bytes bytes,
                                                                 MutableBytes out) {
  std::optional<Difference> made;
  // An error only means that the previous save had no such chunk.
  ForEachGroup(previous_, {&chunk, 1}, kCanonicalOrder, [&](const wire::Payload& group) {
    const Bytes before = group.pieces[0];
    const auto size = encoder_.Encode(chunk.from.dtype, before, bytes, out.first(bytes.size() / 2));
    if (!size) return OkStatus();
    if (const auto found = base_.Find(HashOf(before), place, place)) made = {*size, *found};
    return OkStatus();
  }).IgnoreError();
  return made;
}

}  // namespace tensorkeep
