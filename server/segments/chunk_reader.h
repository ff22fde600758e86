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
        ahead_(objects, cache_) {}

  // Announces a Read; see ReadAhead.
  void Expect(const ChunkEntry& chunk);

  // Fills `into`, which must have the chunk's size, with its canonical bytes. Returns DATA_LOSS
  // unless they match the entry's checksum.
  Status Read(const ChunkEntry& chunk, MutableBytes into);

  // Fills `into`, which must have the chunk's stored size, with its stored bytes. They are not
  // checked, so they may be sent only to a client that has promised to check them.
  Status ReadUnchecked(const ChunkEntry& chunk, MutableBytes into);

 private:
  Status ReadStored(const ChunkEntry& chunk, MutableBytes into);

  ObjectStore& objects_;
  ChunkCache* const cache_;
  ReadAhead ahead_;
  std::map<Hash, std::unique_ptr<ObjectReader>> open_;
  ChunkDecoder decoder_;
};

}  // namespace tensorkeep::server
