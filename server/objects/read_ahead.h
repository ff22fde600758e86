// Many small reads from a remote store, as a few large ones that are under way before they are due.
#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <string>

#include "core/base/buffer_pool.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

// For one thread.
class ReadAhead {
 public:
  static constexpr uint64_t kExtentBytes = 8 * kMiB;
  static constexpr size_t kExtentsInFlight = 3;
  // Announce reads at least this long before they are due.
  static constexpr uint64_t kLeadBytes = (kExtentsInFlight + 1) * kExtentBytes;

  explicit ReadAhead(ObjectStore& objects) : objects_(objects) {}

  // Announces a read, after those announced before. A local store ignores it.
  void Expect(const std::string& name, uint64_t offset, uint64_t size);

  // Fills `into` if that was announced, and gives up what was announced before it. After false, the
  // caller reads for itself.
  StatusOr<bool> Take(const std::string& name, uint64_t offset, MutableBytes into);

 private:
  struct Extent {
    bool Holds(const std::string& object, uint64_t start, uint64_t count) const {
      return start >= offset && FitsWithin(start - offset, count, size) && object == name;
    }

    std::string name;
    uint64_t offset;
    uint64_t size;
    PooledBuffer buffer;
    // Last, so that its destructor waits before the rest goes.
    std::shared_future<Status> fetched;
  };

  void Fetch(Extent& extent);

  ObjectStore& objects_;
  std::deque<Extent> extents_;
};

}  // namespace tensorkeep::server
