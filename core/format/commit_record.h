// The object that says that a checkpoint is committed. With these, the store describes itself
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
  // Of a new record. Does not depend on the names, so that a size can be promised before they are
  // known.
  static uint64_t EncodedSize(uint64_t segment_count);

  // Any input is safe; DATA_LOSS unless it matches the checksum that it ends with.
  static StatusOr<CommitRecord> Decode(Bytes encoded);
  std::string Encode() const;

  Hash checkpoint;
  std::string project;
  std::string run;
  uint64_t step;
  // The order in which the run's saves began.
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
