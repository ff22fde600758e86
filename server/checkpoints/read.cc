#include "server/checkpoints/read.h"

#include <algorithm>
#include <array>

#include "core/byte_order.h"
#include "core/dtype.h"
#include "core/limits.h"
#include "core/manifest.h"
#include "server/checkpoints/stored_checkpoint.h"

namespace tensorkeep::server {
namespace {

// The stored shards of one blob at a time.
class StoredShards final : public Parts {
 public:
  StoredShards(StoredCheckpoint& checkpoint, const Layout& layout)
      : checkpoint_(checkpoint), layout_(layout) {}

  void Select(uint32_t blob) { blob_ = blob; }

  std::vector<Part> Find(const Box& units) override { return layout_.lookup.Find(blob_, units); }

  Status Read(uint64_t id, uint64_t offset, MutableBytes into) override {
    const Plan::Shard& shard = layout_.plan.shards()[id];
    while (!into.empty()) {
      const Plan::Chunk chunk = {&shard, offset / shard.chunk_bytes};
      const uint64_t skip = offset % shard.chunk_bytes;
      const MutableBytes part = into.first(std::min<uint64_t>(into.size(), chunk.size() - skip));
      if (part.size() == chunk.size()) {
        TK_ASSIGN_OR_RETURN(const Hash checksum, Load(chunk, part));
        last_whole_ = {part, checksum};
      } else {
        TK_ASSIGN_OR_RETURN(const Bytes whole, Cached(id, chunk));
        CopyBytes(whole.subspan(skip, part.size()), part);
      }
      offset += part.size();
      into = into.subspan(part.size());
    }
    return OkStatus();
  }

  // The stored checksum, if `bytes` is just where the last Read put one whole chunk.
  std::optional<Hash> TakeChecksumOf(Bytes bytes) {
    const auto [where, checksum] = std::exchange(last_whole_, {});
    return where.data() == bytes.data() && where.size() == bytes.size() ? std::optional(checksum)
                                                                        : std::nullopt;
  }

 private:
  struct CacheSlot {
    std::optional<uint64_t> chunk;
    PooledBuffer buffer;
  };

  StatusOr<Hash> Load(const Plan::Chunk& chunk, MutableBytes into) {
    const Plan::Address address = layout_.plan.Locate(chunk);
    TK_ASSIGN_OR_RETURN(const SegmentIndex* index, checkpoint_.IndexOf(address.segment));
    if (address.position >= index->chunks.size())
      return Damaged("the index of segment {} is too short", address.segment);
    TK_RETURN_IF_ERROR(checkpoint_.ReadChunk(index->chunks[address.position], into));
    return index->chunks[address.position].checksum;
  }

  // A chunk can be checked only whole, so one that is wanted in part is kept for its other parts.
  StatusOr<Bytes> Cached(uint64_t shard, const Plan::Chunk& chunk) {
    CacheSlot& slot = cache_[shard % cache_.size()];
    const uint64_t number = chunk.shard->first_chunk + chunk.in_shard;
    if (slot.chunk != number) {
      slot = {};
      slot.buffer = PooledBuffer(chunk.size());
      TK_RETURN_IF_ERROR(Load(chunk, slot.buffer.bytes()).status());
      slot.chunk = number;
    }
    return slot.buffer.bytes();
  }

  StoredCheckpoint& checkpoint_;
  const Layout& layout_;

  uint32_t blob_ = 0;
  std::array<CacheSlot, 7> cache_;  // A prime number, since shard ids step regularly.
  std::pair<Bytes, Hash> last_whole_;
};

// Gathers regions into a window of memory, and sends it when the next does not fit.
class WindowSender {
 public:
  WindowSender(wire::Stream& responses, uint64_t window_bytes)
      : responses_(responses), window_bytes_(window_bytes) {}

  // Room for as many of `size` bytes as go into one window, in whole units.
  StatusOr<MutableBytes> Next(uint64_t size, uint64_t unit) {
    size = std::min(size, RoundDown(window_bytes_, unit));
    if (filled_ + size > window_bytes_) TK_RETURN_IF_ERROR(Flush());
    if (!window_) window_ = std::make_shared<PooledBuffer>(window_bytes_);
    checksum_.reset();
    filled_ += size;
    return window_->bytes().subspan(filled_ - size, size);
  }

  // Spares hashing the room that Next gave last, if that is all that the window holds.
  void OfferChecksum(Bytes room, const std::optional<Hash>& checksum) {
    if (room.size() == filled_) checksum_ = checksum;
  }

  Status Flush() {
    for (uint64_t sent = 0; sent < filled_; sent += kMaxChunkBytes) {
      const Bytes data = window_->bytes().subspan(sent, std::min(kMaxChunkBytes, filled_ - sent));
      v1::ReadResponse response;
      response.set_checksum((checksum_ ? *checksum_ : HashOf(data)).Encode());
      const wire::Payload payload = {{data}, window_};
      TK_RETURN_IF_ERROR(responses_.Send(response, &payload));
    }
    window_.reset();
    filled_ = 0;
    return OkStatus();
  }

 private:
  wire::Stream& responses_;
  const uint64_t window_bytes_;
  std::shared_ptr<PooledBuffer> window_;
  uint64_t filled_ = 0;
  std::optional<Hash> checksum_;
};

Status SendRegion(StoredShards& shards, const v1::Blob& blob, Region rest, v1::ByteOrder order,
                  WindowSender& sender) {
  const Encoding held = {StoredDtype(blob), kCanonicalOrder};
  const bool as_stored =
      rest.dtype == held.dtype && !NeedsConversion(held.dtype, held.order, order);
  const uint64_t unit = InfoOf(rest.dtype).unit_bytes;
  shards.Select(rest.blob);
  while (rest.count > 0) {
    TK_ASSIGN_OR_RETURN(const MutableBytes room, sender.Next(rest.bytes(), unit));
    Region part = rest;
    part.count = room.size() / unit;
    TK_RETURN_IF_ERROR(ReadRegion(shards, held, part, order, room));
    const std::optional<Hash> stored_checksum = shards.TakeChecksumOf(room);
    if (as_stored) sender.OfferChecksum(room, stored_checksum);
    rest.first += part.count;
    rest.count -= part.count;
  }
  return OkStatus();
}

}  // namespace

Status Read(Store& store, const v1::ReadRequest& request, wire::Stream& responses) {
  TK_RETURN_IF_ERROR(CheckByteOrder(request.byte_order()));
  TK_ASSIGN_OR_RETURN(StoredCheckpoint checkpoint,
                      StoredCheckpoint::Find(store, request.checkpoint_id()));
  TK_ASSIGN_OR_RETURN(const auto layout, checkpoint.GetLayout());
  const auto resolve = [&](const v1::Slice& slice) {
    return Resolve(layout->manifest, SelectionOf(slice),
                   slice.has_size() ? std::optional(slice.size()) : std::nullopt);
  };

  // A window of one chunk stays in cache. But each window of a tensor that is sharded by columns
  // touches a chunk of every shard, and a large window spreads that cost.
  constexpr uint64_t kInterleavedWindowBytes = 16 * kMiB;
  uint64_t window_bytes = kMaxChunkBytes;
  for (const v1::Slice& slice : request.slices()) {
    TK_RETURN_IF_ERROR(resolve(slice).status());
    if (layout->lookup.IsInterleaved(slice.blob())) window_bytes = kInterleavedWindowBytes;
  }

  StoredShards shards(checkpoint, *layout);
  WindowSender sender(responses, window_bytes);
  for (const v1::Slice& slice : request.slices()) {
    const v1::Blob& blob = BlobAt(layout->manifest, slice.blob());
    const Region region = *resolve(slice);
    const Status status = SendRegion(shards, blob, region, request.byte_order(), sender);
    if (!status.ok()) return checkpoint.Report(Annotate(status, Describe(blob)));
    if (region.dtype != StoredDtype(blob)) store.conversions.cast_on_load += region.bytes();
    if (NeedsConversion(region.dtype, kCanonicalOrder, request.byte_order()))
      store.conversions.swapped_on_load += region.bytes();
  }
  return sender.Flush();
}

}  // namespace tensorkeep::server
