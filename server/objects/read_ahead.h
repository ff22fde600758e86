// Coalesces many small reads from a remote store into a few large ones, and prefetches those.
#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <string>

#include "server/objects/chunk_cache.h"

namespace tensorkeep::server {

// Not thread-safe.
class ReadAhead {
 public:
  static constexpr uint64_t kFetchBytes = 8 * kMiB;
  static constexpr size_t kFetchesInFlight = 3;
  // Callers should announce reads at least this many bytes ahead.
  static constexpr uint64_t kLeadBytes = (kFetchesInFlight + 1) * kFetchBytes;

  // Fetches through `cache`, unless that is null.
  ReadAhead(ObjectStore& objects, ChunkCache* cache) : objects_(objects), cache_(cache) {}

  // Announces a read that will follow those already announced. Does nothing for a local store.
  void Expect(const std::string& name, uint64_t offset, uint64_t size);

  // If this read was announced, fills `into` and drops the reads announced before it. If the result
  // is false, the caller must read the bytes itself.
  StatusOr<bool> Take(const std::string& name, uint64_t offset, MutableBytes into);

 private:
  struct Range {
    bool Holds(const std::string& object, uint64_t start, uint64_t count) const {
      return start >= offset && FitsWithin(start - offset, count, size) && object == name;
    }

    std::string name;
    uint64_t offset;
    uint64_t size;
    std::vector<SharedBytes> pieces;
    // Declared last, so that its destructor waits for the fetch before the other members are
    // destroyed.
    std::shared_future<Status> fetched;
  };

  void Fetch(Range& range);

  ObjectStore& objects_;
  ChunkCache* const cache_;
  std::deque<Range> ranges_;
};

}  // namespace tensorkeep::server
