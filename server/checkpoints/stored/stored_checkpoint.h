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

struct StoredSegment {
  uint64_t MemoryBytes() const;

  SegmentRow row;
  SegmentIndex index;
};

// Indexes come from the server's cache, and chunks from the store. Not thread-safe.
class StoredCheckpoint {
 public:
  static StatusOr<StoredCheckpoint> Find(Store& store, const std::string& id);

  StoredCheckpoint(Store& store, CheckpointRow row)
      : store_(&store),
        row_(std::move(row)),
        chunks_(std::make_shared<ChunkReader>(store.objects())) {}

  // Call these before any read. Verification reads even the indexes from the store, and a client's
  // load may take chunks from the cache of a remote one.
  void BypassCaches() { caches_indexes_ = false; }
  void UseChunkCache() { chunks_ = std::make_shared<ChunkReader>(store_->objects(), Caching::kOn); }
  // Reads through the other's reader, so that a base that both need in turn is read once.
  void ShareReaderOf(const StoredCheckpoint& other) { chunks_ = other.chunks_; }

  // These supply segments' rows ahead of time. Any other row takes a transaction when it is needed.
  void AddRows(const std::vector<SegmentRow>& rows);
  Status LoadAllRows();

  const CheckpointRow& row() const { return row_; }

  StatusOr<std::shared_ptr<const Layout>> GetLayout();

  // Returns all of the checkpoint's segments, sorted by number.
  StatusOr<std::vector<SegmentRow>> Segments();

  // If one of these finds damage, it marks the other checkpoints that share the damaged bytes. A
  // segment or an index is valid until the next call.
  StatusOr<const StoredSegment*> SegmentOf(uint32_t segment);
  StatusOr<const SegmentIndex*> IndexOf(uint32_t segment);
  Status ReadChunk(const ChunkEntry& chunk, MutableBytes into);

  // See the methods of ChunkReader.
  StatusOr<Bytes> ReadBase(const ChunkEntry& base);
  Status CheckDelta(const ChunkEntry& delta);
  Status ReadChunkUnchecked(const ChunkEntry& chunk, MutableBytes into);
  void Expect(const ChunkEntry& chunk) { chunks_->Expect(chunk); }
  void ExpectBase(const ChunkEntry& base) { chunks_->ExpectBase(base); }
  void ExpectStored(const ChunkEntry& chunk) { chunks_->ExpectStored(chunk); }

  // Translates a read error for the client. On DATA_LOSS it also marks the checkpoint as damaged,
  // unless the bytes are gone because the checkpoint was deleted meanwhile.
  Status Report(const Status& status);

 private:
  StatusOr<std::optional<SegmentRow>> RowOf(uint32_t segment);
  StatusOr<std::shared_ptr<const StoredSegment>> LoadSegment(uint32_t segment);
  void SuspectIfDamaged(const Status& status, const Hash& segment);

  Store* store_;
  CheckpointRow row_;
  std::shared_ptr<ChunkReader> chunks_;

  bool caches_indexes_ = true;
  std::map<uint32_t, SegmentRow> rows_;
  // The segments that this call has used lately, and how many chunks they have.
  std::map<uint32_t, std::shared_ptr<const StoredSegment>> segments_;
  uint64_t held_chunks_ = 0;
  std::set<Hash> suspects_;
};

}  // namespace tensorkeep::server
