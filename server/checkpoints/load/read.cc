#include "server/checkpoints/load/read.h"

#include <algorithm>
#include <deque>

#include "core/base/limits.h"
#include "core/manifest/manifest.h"
#include "core/manifest/parts.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"
#include "server/checkpoints/stored/region_reader.h"

namespace tensorkeep::server {
namespace {

// Gathers regions into a window of memory, and sends it when the next does not fit.
class WindowSender {
 public:
  WindowSender(wire::Stream& responses, uint64_t window_bytes)
      : responses_(responses), window_bytes_(window_bytes) {}

  // Returns a buffer for the next `size` bytes, which must be at most one window.
  StatusOr<MutableBytes> Next(uint64_t size) {
    if (filled_ + size > window_bytes_) TK_RETURN_IF_ERROR(Flush());
    if (!window_) window_ = std::make_shared<PooledBuffer>(window_bytes_);
    checksum_.reset();
    filled_ += size;
    return window_->bytes().subspan(filled_ - size, size);
  }

  // Supplies the checksum of the buffer that Next returned last. If the window holds nothing else,
  // Flush need not hash it.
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

  // Sends a chunk as it is stored, in a message of its own.
  Status SendAsStored(StoredCheckpoint& checkpoint, const ChunkEntry& chunk) {
    TK_RETURN_IF_ERROR(Flush());
    const auto stored = std::make_shared<PooledBuffer>(chunk.stored_size);
    TK_RETURN_IF_ERROR(checkpoint.ReadChunkUnchecked(chunk, stored->bytes()));
    v1::ReadResponse response;
    response.set_checksum(chunk.checksum.Encode());
    if (chunk.codec != Codec::kRaw) response.set_decoded_size(chunk.size);
    const wire::Payload payload = {{stored->bytes()}, stored};
    return responses_.Send(response, &payload);
  }

 private:
  wire::Stream& responses_;
  const uint64_t window_bytes_;
  std::shared_ptr<PooledBuffer> window_;
  uint64_t filled_ = 0;
  std::optional<Hash> checksum_;
};

// Sends regions one window at a time. With a remote store, each region is queued until enough later
// ones have been announced for read-ahead.
class RegionSender {
 public:
  RegionSender(Store& store, StoredCheckpoint& checkpoint, const Layout& layout,
               const v1::ReadRequest& request, wire::Stream& responses, uint64_t window_bytes)
      : store_(store),
        checkpoint_(checkpoint),
        layout_(layout),
        order_(request.byte_order()),
        as_stored_(request.as_stored()),
        window_bytes_(window_bytes),
        lead_bytes_(store.objects().is_remote() ? ReadAhead::kLeadBytes : 0),
        reader_(checkpoint, layout),
        windows_(responses, window_bytes) {}

  Status Add(Region rest) {
    while (rest.count > 0) {
      StatusOr<Part> first = FirstPartOf(rest);
      TK_RETURN_IF_ERROR(WithBlobName(rest, first.status()));
      const Region& part = line_.emplace_back(*std::move(first)).region;
      rest.first += part.count;
      rest.count -= part.count;
      bytes_in_line_ += part.bytes();
      if (lead_bytes_ > 0) TK_RETURN_IF_ERROR(WithBlobName(part, reader_.Expect(part)));
      TK_RETURN_IF_ERROR(SendAllBut(lead_bytes_));
    }
    return OkStatus();
  }

  Status Finish() {
    TK_RETURN_IF_ERROR(SendAllBut(0));
    return windows_.Flush();
  }

 private:
  // What is read at once: up to one window of a region.
  struct Part {
    Region region;
    // Set if the part is one whole chunk, to be sent as it is stored.
    std::optional<ChunkEntry> as_stored;
  };

  StatusOr<Part> FirstPartOf(const Region& region) {
    // Smaller chunks are cheaper to send together.
    constexpr uint64_t kLeastBytesAsStored = 64 * kKiB;
    const uint64_t unit = InfoOf(region.dtype).unit_bytes;
    Part part = {region};
    part.region.count = std::min(region.count, window_bytes_ / unit);
    const bool may_be_as_stored =
        as_stored_ && part.region.bytes() >= kLeastBytesAsStored &&
        !layout_.lookup.IsInterleaved(region.blob) &&
        region.dtype == StoredDtype(BlobAt(layout_.manifest, region.blob)) &&
        CheckDtypeSupportsOrder(region.dtype, order_).ok() &&
        !NeedsConversion(region.dtype, kCanonicalOrder, order_);
    if (!may_be_as_stored) return part;

    // End the part with its first chunk, so that the next part begins with a whole one.
    TK_ASSIGN_OR_RETURN(const auto leading, reader_.FindLeadingRun(part.region));
    if (!leading) return part;
    part.region.count = leading->size / unit;
    if (leading->size == leading->chunk.size && leading->size >= kLeastBytesAsStored &&
        !leading->chunk.link)
      part.as_stored = leading->chunk;
    return part;
  }

  Status WithBlobName(const Region& part, const Status& status) const {
    return status.ok() ? status : Annotate(status, Describe(BlobAt(layout_.manifest, part.blob)));
  }

  Status SendAllBut(uint64_t bytes) {
    for (; bytes_in_line_ > bytes; line_.pop_front()) {
      const auto& [region, as_stored] = line_.front();
      TK_RETURN_IF_ERROR(WithBlobName(
          region, as_stored ? windows_.SendAsStored(checkpoint_, *as_stored) : Send(region)));
      bytes_in_line_ -= region.bytes();
    }
    return OkStatus();
  }

  Status Send(const Region& part) {
    const Encoding held = {StoredDtype(BlobAt(layout_.manifest, part.blob)), kCanonicalOrder};
    TK_ASSIGN_OR_RETURN(const MutableBytes room, windows_.Next(part.bytes()));
    const auto read = [this](const Region& stored, MutableBytes into) {
      return reader_.Read(stored, into);
    };
    TK_RETURN_IF_ERROR(ReadAndConvert(read, held, part, order_, room));

    const std::optional<Hash> stored_checksum = reader_.TakeChecksumOf(room);
    const bool cast = part.dtype != held.dtype;
    const bool swapped = NeedsConversion(part.dtype, kCanonicalOrder, order_);
    if (cast) store_.conversions().cast_on_load += room.size();
    if (swapped) store_.conversions().swapped_on_load += room.size();
    if (!cast && !swapped) windows_.OfferChecksum(room, stored_checksum);
    return OkStatus();
  }

  Store& store_;
  StoredCheckpoint& checkpoint_;
  const Layout& layout_;
  const v1::ByteOrder order_;
  const bool as_stored_;
  const uint64_t window_bytes_;
  const uint64_t lead_bytes_;
  RegionReader reader_;
  WindowSender windows_;
  std::deque<Part> line_;
  uint64_t bytes_in_line_ = 0;
};

}  // namespace

Status Read(Store& store, const v1::ReadRequest& request, wire::Stream& responses) {
  TK_RETURN_IF_ERROR(CheckByteOrder(request.byte_order()));
  TK_ASSIGN_OR_RETURN(StoredCheckpoint checkpoint,
                      StoredCheckpoint::Find(store, request.checkpoint_id()));
  checkpoint.UseChunkCache();
  TK_ASSIGN_OR_RETURN(const auto layout, checkpoint.GetLayout());
  // A window of one chunk stays in the CPU cache. But each window of a tensor that is sharded by
  // columns touches a chunk of every shard, and a large window amortizes that cost.
  constexpr uint64_t kInterleavedWindowBytes = 16 * kMiB;
  uint64_t window_bytes = kMaxChunkBytes;
  for (const v1::Slice& slice : request.slices()) {
    TK_RETURN_IF_ERROR(Resolve(layout->manifest, slice).status());
    if (layout->lookup.IsInterleaved(slice.blob())) window_bytes = kInterleavedWindowBytes;
  }

  RegionSender sender(store, checkpoint, *layout, request, responses, window_bytes);
  for (const v1::Slice& slice : request.slices())
    TK_RETURN_IF_ERROR(checkpoint.Report(sender.Add(*Resolve(layout->manifest, slice))));
  return checkpoint.Report(sender.Finish());
}

}  // namespace tensorkeep::server
