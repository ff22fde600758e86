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
               v1::ByteOrder order, wire::Stream& responses, uint64_t window_bytes)
      : store_(store),
        manifest_(layout.manifest),
        order_(order),
        window_bytes_(window_bytes),
        lead_bytes_(store.objects().is_remote() ? ReadAhead::kLeadBytes : 0),
        reader_(checkpoint, layout),
        windows_(responses, window_bytes) {}

  Status Add(Region rest) {
    while (rest.count > 0) {
      Region& part = line_.emplace_back(rest);
      part.count = std::min<uint64_t>(rest.count, window_bytes_ / InfoOf(rest.dtype).unit_bytes);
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
  Status WithBlobName(const Region& part, const Status& status) const {
    return status.ok() ? status : Annotate(status, Describe(BlobAt(manifest_, part.blob)));
  }

  Status SendAllBut(uint64_t bytes) {
    for (; bytes_in_line_ > bytes; line_.pop_front()) {
      TK_RETURN_IF_ERROR(WithBlobName(line_.front(), Send(line_.front())));
      bytes_in_line_ -= line_.front().bytes();
    }
    return OkStatus();
  }

  Status Send(const Region& part) {
    const Encoding held = {StoredDtype(BlobAt(manifest_, part.blob)), kCanonicalOrder};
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
  const v1::Manifest& manifest_;
  const v1::ByteOrder order_;
  const uint64_t window_bytes_;
  const uint64_t lead_bytes_;
  RegionReader reader_;
  WindowSender windows_;
  std::deque<Region> line_;
  uint64_t bytes_in_line_ = 0;
};

}  // namespace

Status Read(Store& store, const v1::ReadRequest& request, wire::Stream& responses) {
  TK_RETURN_IF_ERROR(CheckByteOrder(request.byte_order()));
  TK_ASSIGN_OR_RETURN(StoredCheckpoint checkpoint,
                      StoredCheckpoint::Find(store, request.checkpoint_id()));
  TK_ASSIGN_OR_RETURN(const auto layout, checkpoint.GetLayout());
  // A window of one chunk stays in the CPU cache. But each window of a tensor that is sharded by
  // columns touches a chunk of every shard, and a large window amortizes that cost.
  constexpr uint64_t kInterleavedWindowBytes = 16 * kMiB;
  uint64_t window_bytes = kMaxChunkBytes;
  for (const v1::Slice& slice : request.slices()) {
    TK_RETURN_IF_ERROR(Resolve(layout->manifest, slice).status());
    if (layout->lookup.IsInterleaved(slice.blob())) window_bytes = kInterleavedWindowBytes;
  }

  RegionSender sender(store, checkpoint, *layout, request.byte_order(), responses, window_bytes);
  for (const v1::Slice& slice : request.slices())
    TK_RETURN_IF_ERROR(checkpoint.Report(sender.Add(*Resolve(layout->manifest, slice))));
  return checkpoint.Report(sender.Finish());
}

}  // namespace tensorkeep::server
