// The one way by which stored chunks are read, so that none is served unchecked.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "core/base/buffer_pool.h"
#include "core/format/codec.h"
#include "core/format/index.h"
#include "server/objects/read_ahead.h"

namespace tensorkeep::server {

// For one thread. Keeps a few objects open.
class ChunkReader {
 public:
  explicit ChunkReader(ObjectStore& objects) : objects_(objects), ahead_(objects) {}

  // Announces a Read; see ReadAhead.
  void Expect(const ChunkEntry& chunk);

  // Gives the chunk's canonical bytes; `into` has their size. DATA_LOSS unless they match the
  // entry's checksum.
  Status Read(const ChunkEntry& chunk, MutableBytes into);

 private:
  Status ReadStored(const ChunkEntry& chunk, MutableBytes into);

  ObjectStore& objects_;
  ReadAhead ahead_;
  std::map<Hash, std::unique_ptr<ObjectReader>> open_;
  // Made for the first compressed chunk.
  std::optional<PlaneDecoder> decoder_;
  PooledBuffer encoded_;
};

}  // namespace tensorkeep::server
