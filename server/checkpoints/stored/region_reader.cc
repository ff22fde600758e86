#include "server/checkpoints/stored/region_reader.h"

namespace tensorkeep::server {

StatusOr<std::optional<RegionReader::LeadingRun>> RegionReader::FindLeadingRun(
    const Region& region) {
  std::optional<LeadingRun> leading;
  bool visited = false;
  const Status status = Visit(region, [&](const ExtentRun& run) {
    visited = true;
    if (run.position == 0 && run.offset + run.size == run.extent.size)
      leading = {run.extent, run.size};
    return absl::CancelledError();
  });
  if (!visited) TK_RETURN_IF_ERROR(status);
  return leading;
}

Status RegionReader::Expect(const Region& region) {
  std::optional<uint64_t> last_chunk;
  return Visit(region, [&](const ExtentRun& run) {
    if (std::exchange(last_chunk, run.chunk) != run.chunk) checkpoint_.Expect(run.extent);
    return OkStatus();
  });
}

Status RegionReader::Read(const Region& region, MutableBytes into) {
  return Visit(region, [&](const ExtentRun& run) -> Status {
    const MutableBytes target = into.subspan(run.position, run.size);
    if (run.is_whole_chunk()) {
      TK_RETURN_IF_ERROR(checkpoint_.ReadChunk(run.extent, target));
      last_whole_ = {target, run.extent.checksum};
    } else {
      TK_ASSIGN_OR_RETURN(const Bytes chunk, CachedChunk(run));
      CopyBytes(chunk.subspan(run.offset, run.size), target);
    }
    return OkStatus();
  });
}

std::optional<Hash> RegionReader::TakeChecksumOf(Bytes bytes) {
  const auto [where, checksum] = std::exchange(last_whole_, {});
  if (where.data() != bytes.data() || where.size() != bytes.size()) return std::nullopt;
  return checksum;
}

Status RegionReader::Visit(const Region& region,
                           absl::FunctionRef<Status(const ExtentRun&)> visit) {
  const auto index_of = [this](uint32_t segment) { return checkpoint_.IndexOf(segment); };
  return ForEachExtent(layout_, index_of, region, visit);
}

StatusOr<Bytes> RegionReader::CachedChunk(const ExtentRun& run) {
  CacheSlot& slot = cache_[run.shard % cache_.size()];
  if (slot.chunk != run.chunk) {
    slot = {};
    slot.buffer = PooledBuffer(run.extent.size);
    TK_RETURN_IF_ERROR(checkpoint_.ReadChunk(run.extent, slot.buffer.bytes()));
    slot.chunk = run.chunk;
  }
  return slot.buffer.bytes();
}

}  // namespace tensorkeep::server
