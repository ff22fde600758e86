#include "client/transfer/pull/output_reader.h"

#include <algorithm>
#include <deque>

#include <libdeflate.h>

#include "client/formats/io/packing.h"
#include "core/base/buffer_pool.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {

// Gathers the reads of values, since one call with many is much faster than one call for each.
class OutputReader::Batch {
 public:
  // Sources read only whole units, so a unit that the range cuts goes through a buffer.
  void Add(const formats::Values& values, uint64_t offset, MutableBytes into) {
    const DtypeInfo& info = InfoOf(values.dtype());
    const bool is_big = values.order == v1::BYTE_ORDER_BIG &&
                        (info.little_endian_only ||
                         NeedsConversion(info.dtype, v1::BYTE_ORDER_LITTLE, v1::BYTE_ORDER_BIG));
    while (!into.empty()) {
      const uint64_t skipped = offset % info.unit_bytes;
      uint64_t size = RoundDown(into.size(), info.unit_bytes);
      EntryFill fill = {values.from, into.first(size)};
      fill.from.offset += offset - skipped;
      if (skipped != 0 || size == 0) {
        size = std::min<uint64_t>(into.size(), info.unit_bytes - skipped);
        cut_units_.push_back({std::vector<std::byte>(info.unit_bytes), skipped, into.first(size)});
        fill.into = cut_units_.back().unit;
      }
      (is_big ? big_ : little_).push_back(std::move(fill));
      offset += size;
      into = into.subspan(size);
    }
  }

  Status Run(const Source& source) {
    TK_RETURN_IF_ERROR(Fetch(source, little_, v1::BYTE_ORDER_LITTLE));
    TK_RETURN_IF_ERROR(Fetch(source, big_, v1::BYTE_ORDER_BIG));
    for (const CutUnit& cut : cut_units_)
      CopyBytes(Bytes(cut.unit).subspan(cut.skipped, cut.into.size()), cut.into);
    return OkStatus();
  }

 private:
  struct CutUnit {
    std::vector<std::byte> unit;
    uint64_t skipped;
    MutableBytes into;
  };

  static Status Fetch(const Source& source, std::vector<EntryFill>& fills, v1::ByteOrder order) {
    // Framing and tensors alternate in a file, but each blob is contiguous in the store.
    std::ranges::stable_sort(fills, {}, [](const EntryFill& fill) { return fill.from.entry.blob; });
    return fills.empty() ? OkStatus() : ReadEntries(source, fills, order);
  }

  std::vector<EntryFill> little_;
  std::vector<EntryFill> big_;
  std::deque<CutUnit> cut_units_;
};

OutputReader::OutputReader(const Source& source, formats::Output output)
    : source_(source), output_(std::move(output)) {
  using enum formats::Output::Step::Kind;
  uint64_t offset = 0;
  uint64_t text_offset = 0;
  std::vector<uint64_t> open_crcs;
  for (const formats::Output::Step& step : output_.steps()) {
    if (step.kind == kBeginCrc) open_crcs.push_back(offset);
    if (step.kind == kEndCrc) {
      crc_ranges_.emplace_back(open_crcs.back(), offset);
      open_crcs.pop_back();
    }
    const uint64_t size = output_.SizeOf(step);
    if (size > 0) placed_.push_back({step, offset, offset + size, text_offset});
    offset += size;
    if (step.kind == kText) text_offset += size;
    if (step.kind == kPadding) ++text_offset;
  }
}

std::vector<OutputReader::Placed>::const_iterator OutputReader::StepAt(uint64_t offset) const {
  return std::ranges::upper_bound(placed_, offset, {}, &Placed::end);
}

Status OutputReader::ReadAt(uint64_t offset, MutableBytes into) const {
  if (offset > size() || into.size() > size() - offset)
    return Invalid("the range ends after the file's {} bytes", size());
  Batch batch;
  for (auto placed = StepAt(offset); !into.empty(); ++placed) {
    const uint64_t count = std::min<uint64_t>(into.size(), placed->end - offset);
    TK_RETURN_IF_ERROR(ReadStep(*placed, offset - placed->begin, into.first(count), batch));
    offset += count;
    into = into.subspan(count);
  }
  return batch.Run(source_);
}

uint64_t OutputReader::NextReadSize(uint64_t offset, uint64_t most) const {
  if (most >= size() - offset) return size() - offset;
  const Placed& last = *StepAt(offset + most);
  if (last.step.kind != formats::Output::Step::Kind::kValues) return most;
  const formats::Values& values = output_.values()[last.step.argument];
  const uint64_t within = offset + most - last.begin;
  const uint64_t excess =
      std::min(within, (values.from.offset + within) % ChunkBytes(values.dtype()));
  return excess < most ? most - excess : most;
}

Status OutputReader::ReadStep(const Placed& placed, uint64_t offset, MutableBytes into,
                              Batch& batch) const {
  using enum formats::Output::Step::Kind;
  const auto [kind, argument] = placed.step;
  const Bytes text = AsBytes(output_.text()).subspan(placed.text_offset);
  if (kind == kText) {
    CopyBytes(text.subspan(offset, into.size()), into);
  } else if (kind == kPadding) {
    std::ranges::fill(into, text[0]);
  } else if (kind == kWriteCrc) {
    TK_ASSIGN_OR_RETURN(const uint32_t crc, Crc(argument));
    std::string encoded;
    AppendLittle(crc, encoded);
    CopyBytes(AsBytes(encoded).subspan(offset, into.size()), into);
  } else if (output_.values()[argument].packing) {
    return ReadPacked(argument, offset, into);
  } else {
    batch.Add(output_.values()[argument], offset, into);
  }
  return OkStatus();
}

StatusOr<uint32_t> OutputReader::Crc(uint64_t number) const {
  constexpr uint64_t kWindowBytes = 2 * kMiB;
  if (const std::scoped_lock lock(mutex_); crcs_.contains(number)) return crcs_[number];
  const auto [begin, end] = crc_ranges_[number];
  const PooledBuffer buffer(kWindowBytes);
  uint32_t crc = 0;
  for (uint64_t offset = begin; offset < end;) {
    const MutableBytes window =
        buffer.bytes().first(std::min(end - offset, NextReadSize(offset, kWindowBytes)));
    TK_RETURN_IF_ERROR(ReadAt(offset, window));
    crc = libdeflate_crc32(crc, window.data(), window.size());
    offset += window.size();
  }
  const std::scoped_lock lock(mutex_);
  return crcs_[number] = crc;
}

StatusOr<std::string> OutputReader::PackChunk(const formats::Values& values, uint64_t chunk) const {
  const uint64_t chunk_bytes = ChunkBytes(values.dtype());
  const PooledBuffer units(std::min(chunk_bytes, values.size - chunk * chunk_bytes));
  Batch batch;
  batch.Add(values, chunk * chunk_bytes, units.bytes());
  TK_RETURN_IF_ERROR(batch.Run(source_));
  std::string packed;
  formats::Pack(values.packing.value_or(v1::Packing()), values.dtype(), units.bytes(), packed);
  return packed;
}

StatusOr<const std::vector<uint64_t>*> OutputReader::PackedEnds(uint64_t index) const {
  if (const std::scoped_lock lock(mutex_); packed_ends_.contains(index))
    return &packed_ends_[index];
  const formats::Values& values = output_.values()[index];
  std::vector<uint64_t> ends(DivideUp(values.size, ChunkBytes(values.dtype())));
  for (uint64_t chunk = 0, end = 0; chunk < ends.size(); ++chunk) {
    TK_ASSIGN_OR_RETURN(const std::string packed, PackChunk(values, chunk));
    ends[chunk] = end += packed.size();
  }
  if (const uint64_t promised = output_.SizeOf({formats::Output::Step::Kind::kValues, index});
      ends.back() != promised)
    return Invalid("the manifest's file ranges promise {} bytes, but give {}", promised,
                   ends.back());
  const std::scoped_lock lock(mutex_);
  return &packed_ends_.try_emplace(index, std::move(ends)).first->second;
}

Status OutputReader::ReadPacked(uint64_t index, uint64_t offset, MutableBytes into) const {
  TK_ASSIGN_OR_RETURN(const std::vector<uint64_t>* ends, PackedEnds(index));
  for (auto end = std::ranges::upper_bound(*ends, offset); !into.empty(); ++end) {
    TK_ASSIGN_OR_RETURN(const std::string packed,
                        PackChunk(output_.values()[index], end - ends->begin()));
    const uint64_t count = std::min<uint64_t>(into.size(), *end - offset);
    CopyBytes(AsBytes(packed).last(*end - offset).first(count), into.first(count));
    offset += count;
    into = into.subspan(count);
  }
  return OkStatus();
}

}  // namespace tensorkeep
