#include "core/format/delta.h"

#include <array>
#include <bit>

#include "core/base/limits.h"
#include "core/tensor/kernels/kernels.h"

namespace tensorkeep {

namespace {

// The words' width, the numbers of gaps and of steps, and the size of the coded gaps.
constexpr uint64_t kDeltaHeaderBytes = 1 + 3 * sizeof(uint32_t);

// Returns about how many bytes the steps alone would take, judging by a few short runs.
uint64_t GuessStepBytes(Bytes before, Bytes after, size_t width) {
  constexpr size_t kRuns = 16;
  constexpr size_t kRunBytes = 128;
  if (after.size() < 4 * kRuns * kRunBytes) return 0;
  std::array<std::byte, kRunBytes> gaps{};
  std::array<std::byte, kRunBytes> steps{};
  uint64_t bits = 0;
  for (size_t run = 0; run < kRuns; ++run) {
    const size_t start = RoundDown(run * (after.size() / kRuns), width);
    Changes changes = {.gaps = gaps.data(), .steps = steps.data()};
    BestKernels().find_changes(&before[start], &after[start], kRunBytes / width, width, changes);
    for (size_t i = 0; i < changes.step_count; ++i) {
      std::array<std::byte, sizeof(uint64_t)> step{};
      CopyBytes(Bytes(steps).subspan(i * width, width), step);
      bits += std::bit_width(LoadLittle<uint64_t>(step.data()));
    }
  }
  return after.size() * bits / (8 * kRuns * kRunBytes);
}

}  // namespace

DeltaEncoder::DeltaEncoder() : gaps_(kMaxChunkBytes), steps_(kMaxChunkBytes) {}

Bytes DeltaEncoder::Compress(size_t width, MutableBytes list) {
  const WordForm form = {.width = width, .is_numeric = true};
  return list.empty() ? list : list.first(planes_.Encode(form, list, list).value_or(list.size()));
}

std::optional<uint64_t> DeltaEncoder::Encode(v1::Dtype dtype, Bytes before, Bytes after,
                                             MutableBytes out) {
  const size_t width = WordForm::Of(dtype).width;
  if (GuessStepBytes(before, after, width) > out.size()) return std::nullopt;
  Changes changes = {.gaps = gaps_.bytes().data(), .steps = steps_.bytes().data()};
  BestKernels().find_changes(before.data(), after.data(), after.size() / width, width, changes);
  const Bytes gaps = Compress(1, gaps_.bytes().first(changes.gap_count));
  const Bytes steps = Compress(width, steps_.bytes().first(changes.step_count * width));
  const uint64_t size = kDeltaHeaderBytes + gaps.size() + steps.size();
  if (size > out.size()) return std::nullopt;

  std::string header;
  AppendLittle(static_cast<uint8_t>(width), header);
  for (const size_t number : {changes.gap_count, changes.step_count, gaps.size()})
    AppendLittle(static_cast<uint32_t>(number), header);
  for (const Bytes part : {AsBytes(header), gaps, steps}) {
    CopyBytes(part, out);
    out = out.subspan(part.size());
  }
  return size;
}

DeltaDecoder::DeltaDecoder() : gaps_(kMaxChunkBytes), steps_(kMaxChunkBytes) {}

Status DeltaDecoder::Expand(Bytes coded, MutableBytes list) {
  if (coded.size() != list.size()) return planes_.Decode(coded, list);
  CopyBytes(coded, list);
  return OkStatus();
}

Status DeltaDecoder::Apply(Bytes delta, MutableBytes chunk) {
  ByteReader reader(delta);
  const size_t width = reader.TakeLittle<uint8_t>();
  const Changes changes = {.gaps = gaps_.bytes().data(),
                           .gap_count = reader.TakeLittle<uint32_t>(),
                           .steps = steps_.bytes().data(),
                           .step_count = reader.TakeLittle<uint32_t>()};
  const Bytes gaps = reader.Take(reader.TakeLittle<uint32_t>());
  if (!reader.ok() || !std::has_single_bit(width) || width > sizeof(uint64_t) ||
      chunk.size() % width != 0 || chunk.size() > kMaxChunkBytes ||
      changes.gap_count > chunk.size() / width || changes.step_count > changes.gap_count) {
    return Damaged("its delta has a malformed header");
  }
  TK_RETURN_IF_ERROR(Expand(gaps, gaps_.bytes().first(changes.gap_count)));
  TK_RETURN_IF_ERROR(Expand(reader.rest(), steps_.bytes().first(changes.step_count * width)));
  if (BestKernels().apply_changes(changes, chunk.data(), chunk.size() / width, width))
    return OkStatus();
  return Damaged("its delta does not fit it");
}

}  // namespace tensorkeep
