// Checking the bytes of one whole object against its recorded checksums.
#pragma once

#include <optional>
#include <string>

#include "core/format/index.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// What the catalog knows of a live object.
class ExpectedObject {
 public:
  ExpectedObject(Transaction& tx, ObjectRow row);

  std::string name() const;
  uint64_t max_size() const { return row_.bytes; }

  // DATA_LOSS if a checkpoint that needs the object would find these bytes damaged. A segment that
  // has outlived its own checkpoint passes if it agrees with its own index, unless `is_foreign`
  // says that the bytes may be those of another object.
  Status Check(Store& store, Bytes bytes, bool is_foreign) const;

 private:
  Status CheckSegment(Store& store, Bytes bytes, bool is_foreign) const;
  Status CheckBorrowedChunks(Store& store, Bytes bytes) const;

  ObjectRow row_;
  Hash manifest_checksum_;
  // Absent unless it is a segment whose own checkpoint is still there.
  std::optional<SegmentLocation> location_;
};

}  // namespace tensorkeep::server
