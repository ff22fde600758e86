// The object that marks a checkpoint as committed. With these records, the store describes itself
// without the catalog.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/hash.h"
#include "core/format/index.h"

namespace tensorkeep {

struct CommitRecord {
  // Returns the encoded size of a record in the current version. The size does not depend on the
  // names, so it can be estimated before they are known.
  static uint64_t EncodedSize(uint64_t segment_count);

  // Safe on untrusted input. Returns DATA_LOSS if the record does not match its trailing checksum.
  static StatusOr<CommitRecord> Decode(Bytes encoded);
  std::string Encode() const;

  Hash checkpoint;
  std::string project;
  std::string run;
  uint64_t step;
  // Orders the run's checkpoints by when their saves began.
  uint64_t sequence;
  int64_t committed_ms;
  Hash digest;

  Hash manifest_object;
  uint64_t manifest_size;
  Hash manifest_checksum;
  std::vector<SegmentLocation> segments;
  // The run's head when the commit began, or zero if it had none. Absent in version 1.
  std::optional<Hash> expected_head;
};

}  // namespace tensorkeep
