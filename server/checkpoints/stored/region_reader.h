// Reads regions of a stored checkpoint's blobs, as they are stored.
#pragma once

#include <array>
#include <optional>
#include <utility>

#include "core/base/buffer_pool.h"
#include "core/format/extents.h"
#include "server/checkpoints/stored/stored_checkpoint.h"

namespace tensorkeep::server {

// Not thread-safe.
class RegionReader {
 public:
  // The arguments must outlive the reader.
  RegionReader(StoredCheckpoint& checkpoint, const Layout& layout)
      : checkpoint_(checkpoint), layout_(layout) {}

  // The first bytes of a region, if they run to the end of a chunk.
  struct LeadingRun {
    ChunkEntry chunk;
    uint32_t size;
  };
  StatusOr<std::optional<LeadingRun>> FindLeadingRun(const Region& region);

  // Announces a Read, so that a remote store can fetch its chunks ahead of time.
  Status Expect(const Region& region);

  // Fills `into` with canonical bytes of the stored dtype. Each chunk is checked.
  Status Read(const Region& region, MutableBytes into);

  // Returns the stored checksum, if `bytes` is exactly where the last Read put one whole chunk.
  std::optional<Hash> TakeChecksumOf(Bytes bytes);

 private:
  struct CacheSlot {
    std::optional<uint64_t> chunk;
    PooledBuffer buffer;
  };

  Status Visit(const Region& region, absl::FunctionRef<Status(const ExtentRun&)> visit);
  // A chunk can only be checked whole, so one that is read in part is kept for its other parts.
  StatusOr<Bytes> CachedChunk(const ExtentRun& run);

  StoredCheckpoint& checkpoint_;
  const Layout& layout_;
  // Indexed by shard, modulo the size. The size is a prime, since the shards of a slice come at
  // regular intervals.
  std::array<CacheSlot, 7> cache_;
  std::pair<Bytes, Hash> last_whole_;
};

}  // namespace tensorkeep::server
