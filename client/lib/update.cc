#include "client/lib/update.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/base/parallel.h"
#include "core/format/delta.h"
#include "core/tensor/byte_order.h"

namespace tensorkeep {

Status Update::Apply(std::span<const MutableBytes> targets) {
  constexpr size_t kMostThreads = 8;
  for (const Change& change : changes_) {
    if (change.target >= targets.size() ||
        !FitsWithin(change.offset, change.size, targets[change.target].size()))
      return Invalid("the targets are not those that the update was fetched for");
  }
  const std::vector<Change> changes = std::exchange(changes_, {});
  const size_t threads = std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMostThreads);
  return ParallelFor(
      threads, static_cast<int>(threads), {}, [&](size_t first, const std::stop_token&) -> Status {
        DeltaDecoder decoder;
        for (size_t i = first; i < changes.size(); i += threads) {
          const Change& change = changes[i];
          const MutableBytes range = targets[change.target].subspan(change.offset, change.size);
          if (!change.is_delta) {
            CopyBytes(AsBytes(change.bytes), range);
            continue;
          }
          ConvertOrder(change.dtype, order_, kCanonicalOrder, range);
          TK_RETURN_IF_ERROR(decoder.Apply(AsBytes(change.bytes), range));
          ConvertOrder(change.dtype, kCanonicalOrder, order_, range);
        }
        return OkStatus();
      });
}

uint64_t Update::fetched_bytes() const {
  uint64_t bytes = 0;
  for (const Change& change : changes_) bytes += change.bytes.size();
  return bytes;
}

}  // namespace tensorkeep
