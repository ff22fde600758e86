// The server reads every stored chunk through a ChunkReader, so that none goes unchecked.
#pragma once

#include <map>
#include <memory>

#include "core/format/chunk_decoder.h"
#include "core/format/index.h"
#include "server/objects/read_ahead.h"

namespace tensorkeep::server {

// Whether reads may be served from a remote store's local cache. Those that judge the store may
// not.
enum class Caching : uint8_t { kOff, kOn };

// Keeps a few objects open between reads. Not thread-safe.
class ChunkReader {
 public:
  explicit ChunkReader(ObjectStore& objects, Caching caching = Caching::kOff)
      : objects_(objects),
        cache_(caching == Caching::kOn ? objects.chunk_cache() : nullptr),
        ahead_(objects, cache_),
        bases_ahead_(objects, cache_) {}

  // These announce a Read, a ReadBase, and a CheckDelta or ReadUnchecked; see ReadAhead.
  void Expect(const ChunkEntry& chunk);
  void ExpectBase(const ChunkEntry& base);
  void ExpectStored(const ChunkEntry& chunk);

  // Fills `into`, which must have the chunk's size, with its canonical bytes. Returns DATA_LOSS
  // unless they match the entry's checksum.
  Status Read(const ChunkEntry& chunk, MutableBytes into);

  // The same for a chunk that is not a delta, into the reader's own memory. The bytes are valid
  // until the next read, and are not read again if that needs the same base.
  StatusOr<Bytes> ReadBase(const ChunkEntry& base);

  // Checks a delta's stored bytes, without its base.
  Status CheckDelta(const ChunkEntry& delta);

  // The object that is to blame if the last call returned DATA_LOSS.
  const Hash& last_holder() const { return last_holder_; }

  // Fills `into`, which must have the chunk's stored size, with its stored bytes. They are not
  // checked, so they may be sent only to a client that has promised to check them.
  Status ReadUnchecked(const ChunkEntry& chunk, MutableBytes into);

 private:
  Status ReadStored(const ChunkEntry& chunk, ReadAhead& ahead, MutableBytes into);
  // For a delta, `into` must hold its base.
  Status Decode(const ChunkEntry& chunk, ReadAhead& ahead, MutableBytes into);

  ObjectStore& objects_;
  ChunkCache* const cache_;
  ReadAhead ahead_;
  // Bases lie in other objects than their deltas, so their reads are joined separately.
  ReadAhead bases_ahead_;
  std::map<Hash, std::unique_ptr<ObjectReader>> open_;
  ChunkDecoder decoder_;
  Hash last_holder_;
  // The base that was read last, and its holder and offset.
  PooledBuffer base_;
  std::optional<std::pair<Hash, uint32_t>> base_place_;
};

}  // namespace tensorkeep::server
