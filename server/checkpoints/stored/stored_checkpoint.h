// Access to a committed checkpoint's stored data, for the duration of one call.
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

// Not thread-safe.
class StoredCheckpoint {
 public:
  static StatusOr<StoredCheckpoint> Find(Store& store, const std::string& id);
  // Finds the checkpoint within the caller's transaction, and preloads the rows of `segments`, or
  // of all segments if that is empty. Reading those then needs no further transaction.
  static StatusOr<StoredCheckpoint> Find(Store& store, Transaction& tx, const std::string& id,
                                         const std::set<uint32_t>& segments = {});
  StoredCheckpoint(Store& store, CheckpointRow row)
      : store_(&store),
        row_(std::move(row)),
        chunks_(std::make_unique<ChunkReader>(store.objects())) {}

  const CheckpointRow& row() const { return row_; }

  StatusOr<std::shared_ptr<const Layout>> GetLayout();

  // Returns all of the checkpoint's segments, sorted by number.
  StatusOr<std::vector<SegmentRow>> Segments();

  // If IndexOf or ReadChunk finds damage, it marks the other checkpoints that share the damaged
  // bytes. The index is valid until the next call.
  StatusOr<const SegmentIndex*> IndexOf(uint32_t segment);
  Status ReadChunk(const ChunkEntry& chunk, MutableBytes into);

  // See ChunkReader::ReadUnchecked.
  Status ReadChunkUnchecked(const ChunkEntry& chunk, MutableBytes into);
  // Announces a ReadChunk; see ReadAhead.
  void Expect(const ChunkEntry& chunk) { chunks_->Expect(chunk); }

  // Translates a read error for the client. On DATA_LOSS it also marks the checkpoint as damaged,
  // unless the bytes are gone because the checkpoint was deleted meanwhile.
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
