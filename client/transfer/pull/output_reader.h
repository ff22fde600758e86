// Reading any range of a file that is never written, from the stored tensors.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "client/formats/io/output.h"

namespace tensorkeep {

// Safe to use from several threads. Only two things need bytes from outside a range, and are then
// remembered: an archive's CRC-32 needs all that it covers, and packed numbers need their tensor.
class OutputReader {
 public:
  // The source must outlive the reader.
  OutputReader(const Source& source, formats::Output output);

  const formats::Output& output() const { return output_; }
  uint64_t size() const { return output_.size(); }

  // The range must lie within the file.
  Status ReadAt(uint64_t offset, MutableBytes into) const;

  // Returns how many bytes to read next from `offset`, up to `most`, so that this read and the next
  // do not both need one stored chunk.
  uint64_t NextReadSize(uint64_t offset, uint64_t most) const;

 private:
  // A step that has bytes.
  struct Placed {
    formats::Output::Step step;
    uint64_t begin;
    uint64_t end;
    uint64_t text_offset;
  };
  class Batch;

  std::vector<Placed>::const_iterator StepAt(uint64_t offset) const;
  Status ReadStep(const Placed& placed, uint64_t offset, MutableBytes into, Batch& batch) const;
  StatusOr<uint32_t> Crc(uint64_t number) const;
  Status ReadPacked(uint64_t index, uint64_t offset, MutableBytes into) const;
  StatusOr<std::string> PackChunk(const formats::Values& values, uint64_t chunk) const;
  StatusOr<const std::vector<uint64_t>*> PackedEnds(uint64_t index) const;

  const Source& source_;
  const formats::Output output_;
  std::vector<Placed> placed_;
  // By its number, where the bytes of each CRC begin and end.
  std::vector<std::pair<uint64_t, uint64_t>> crc_ranges_;

  mutable std::mutex mutex_;
  mutable std::map<uint64_t, uint32_t> crcs_;
  // By the index of packed values, where each of their chunks ends once it is packed.
  mutable std::map<uint64_t, std::vector<uint64_t>> packed_ends_;
};

}  // namespace tensorkeep
