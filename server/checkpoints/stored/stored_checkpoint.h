// A committed checkpoint, for the length of one call.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "core/format/index.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/state/store.h"
#include "server/segments/chunk_reader.h"

namespace tensorkeep::server {

SegmentLocation LocationOf(const SegmentRow& row);

// For one thread.
class StoredCheckpoint {
 public:
  static StatusOr<StoredCheckpoint> Find(Store& store, const std::string& id);
  // Within the caller's transaction. These segments, or all if there are none, then need no other.
  static StatusOr<StoredCheckpoint> Find(Store& store, Transaction& tx, const std::string& id,
                                         const std::set<uint32_t>& segments = {});
  StoredCheckpoint(Store& store, CheckpointRow row)
      : store_(&store),
        row_(std::move(row)),
        chunks_(std::make_unique<ChunkReader>(store.objects())) {}

  const CheckpointRow& row() const { return row_; }

  StatusOr<std::shared_ptr<const Layout>> GetLayout();

  // All of them, by number.
  StatusOr<std::vector<SegmentRow>> Segments();

  // These two mark the other checkpoints that share any damage that they find. The index is valid
  // until the next call.
  StatusOr<const SegmentIndex*> IndexOf(uint32_t segment);
  Status ReadChunk(const ChunkEntry& chunk, MutableBytes into);

  // Announces a ReadChunk; see ReadAhead.
  void Expect(const ChunkEntry& chunk) { chunks_->Expect(chunk); }

  // What to tell the caller of an error in reading. DATA_LOSS marks the checkpoint as damaged,
  // unless the bytes are gone because it has been deleted meanwhile.
  Status Report(const Status& status);

 private:
  StatusOr<std::optional<SegmentRow>> RowOf(uint32_t segment);
  void SuspectIfDamaged(const Status& status, const Hash& segment);

  Store* store_;
  CheckpointRow row_;
  std::unique_ptr<ChunkReader> chunks_;

  std::map<uint32_t, SegmentRow> segments_;
  std::map<uint32_t, SegmentIndex> indexes_;
  uint64_t cached_chunks_ = 0;
  std::set<Hash> suspects_;
};

}  // namespace tensorkeep::server
