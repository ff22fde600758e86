#include "client/lib/save/segment_sender.h"

#include <future>

#include "client/lib/save/chunks.h"
#include "client/lib/save/differences.h"
#include "core/base/limits.h"
#include "core/format/codec.h"
#include "core/tensor/byte_order.h"

namespace tensorkeep {
namespace {

// Tracks the memory that is lent to gRPC, which may hold a message even after its call has ended.
class LentMemory {
 public:
  LentMemory() = default;
  LentMemory(const LentMemory&) = delete;
  LentMemory& operator=(const LentMemory&) = delete;

  // Blocks until gRPC has released every payload that was passed to Track.
  ~LentMemory() {
    const std::future<void> returned = token_->get_future();
    token_.reset();
    returned.wait();  // Destroying the last copy of the token breaks the promise.
  }

  void Track(wire::Payload& payload) const { payload.AddOwner(token_); }

 private:
  std::shared_ptr<std::promise<void>> token_ = std::make_shared<std::promise<void>>();
};

// The messages that carry one segment, which may have to be sent several times.
class SegmentMessages {
 public:
  SegmentMessages(const SegmentSender& sender, const v1::Segment& segment,
                  std::vector<PlannedChunk> chunks, Base::Comparison compared)
      : sender_(sender),
        chunks_(std::move(chunks)),
        canonical_checksums_(std::move(compared.checksums)),
        progress_(sender.meter),
        sends_differences_(sender.previous != nullptr) {
    opening_.set_upload_id(sender.upload_id);
    opening_.set_segment(segment.number());
    opening_.set_base_id(sender.base.id());
    *opening_.mutable_claims() = std::move(compared.claims);
  }

  bool uses_base() const { return !opening_.claims().empty() || sends_differences_; }
  void DropBase() {
    opening_.clear_claims();
    sends_differences_ = false;
  }
  uint64_t sent_bytes() const { return sent_bytes_; }
  ProgressMeter::Task& progress() { return progress_; }

  // With `shrinks`, chunks go as differences or compressed, as far as the server takes those.
  Status SendTo(wire::Stream& stream, bool shrinks) {
    progress_.Restart();
    encoder_.reset();
    differences_.reset();
    if (shrinks && sender_.may_compress) encoder_.emplace();
    if (shrinks && sends_differences_) differences_.emplace(*sender_.previous, sender_.base);
    const bool encodes = encoder_ || differences_;
    const v1::ByteOrder order = encodes ? kCanonicalOrder : sender_.source.natural_order();
    opening_.set_byte_order(order);
    TK_RETURN_IF_ERROR(stream.Send(opening_));

    const std::vector<size_t> positions = UnclaimedPositions();
    std::vector<PlannedChunk> unclaimed;
    unclaimed.reserve(positions.size());
    for (const size_t position : positions) unclaimed.push_back(chunks_[position]);
    const bool knows_checksums = order == kCanonicalOrder && !canonical_checksums_.empty();

    size_t next = 0;
    return ForEachGroup(sender_.source, unclaimed, order, [&](wire::Payload& group) -> Status {
      const auto in_group = std::span(positions).subspan(next, group.pieces.size());
      const uint64_t plain_bytes = group.size();
      v1::WriteRequest request;
      for (const Bytes chunk : group.pieces) {
        const size_t position = positions[next++];
        *request.mutable_checksums() +=
            (knows_checksums ? canonical_checksums_[position] : HashOf(chunk)).Encode();
      }
      if (encodes) Shrink(in_group, group, request);
      loan_.Track(group);
      TK_RETURN_IF_ERROR(stream.Send(request, &group));
      sent_bytes_ += group.size();
      progress_.Add(plain_bytes);
      return OkStatus();
    });
  }

 private:
  // Replaces each chunk of a group by a smaller form, if it has one, and records that.
  void Shrink(std::span<const size_t> positions, wire::Payload& group, v1::WriteRequest& request) {
    auto coded = std::make_shared<PooledBuffer>(kMaxChunkBytes);
    MutableBytes room = coded->bytes();
    for (uint32_t i = 0; i < positions.size(); ++i) {
      const PlannedChunk& chunk = chunks_[positions[i]];
      const Base::Place place(opening_.segment(), positions[i]);
      Bytes& piece = group.pieces[i];
      std::optional<uint64_t> size;
      if (const auto made =
              differences_ ? differences_->Make(chunk, place, piece, room) : std::nullopt) {
        size = made->size;
        v1::SentDifference& difference = *request.add_differences();
        difference.set_chunk(i);
        difference.set_base_segment(made->base.first);
        difference.set_base_chunk(made->base.second);
      } else if (encoder_) {
        size = encoder_->Encode(chunk.from.dtype, piece, room);
      }
      if (size) {
        piece = room.first(*size);
        room = room.subspan(*size);
      }
      request.add_sent_sizes(piece.size());
    }
    group.AddOwner(std::move(coded));
  }

  std::vector<size_t> UnclaimedPositions() const {
    std::vector<size_t> positions;
    auto claim = opening_.claims().begin();
    for (size_t i = 0; i < chunks_.size(); ++i) {
      if (claim != opening_.claims().end() && claim->chunk() == i) {
        ++claim;
      } else {
        positions.push_back(i);
      }
    }
    return positions;
  }

  const SegmentSender& sender_;
  const std::vector<PlannedChunk> chunks_;
  const std::vector<Hash> canonical_checksums_;
  v1::WriteRequest opening_;
  ProgressMeter::Task progress_;
  bool sends_differences_;
  // Those of the current attempt.
  std::optional<PlaneEncoder> encoder_;
  std::optional<DifferenceMaker> differences_;
  uint64_t sent_bytes_ = 0;
  LentMemory loan_;
};

}  // namespace

StatusOr<uint64_t> SegmentSender::Send(const v1::Segment& segment,
                                       const std::stop_token& stop) const {
  // Setting up shared memory takes as long as sending this much.
  constexpr uint64_t kLeastSharedBytes = 2 * kMiB;
  TK_ASSIGN_OR_RETURN(std::vector<PlannedChunk> chunks, ChunksOf(segment));
  TK_ASSIGN_OR_RETURN(Base::Comparison compared, base.Compare(segment, source, stop));
  SegmentMessages messages(*this, segment, std::move(chunks), std::move(compared));

  const auto write = [&]() -> Status {
    if (BytesOf(segment) >= kLeastSharedBytes) {
      const auto plain = [&](wire::Stream& stream) { return messages.SendTo(stream, false); };
      TK_ASSIGN_OR_RETURN(const bool is_written, shared_writer.Write(plain, stop));
      if (is_written) return OkStatus();
    }
    return connection.Call(*v1::WriteRequest::descriptor(),
                           {.bulk = true, .wait_for_turn = true, .stop = stop},
                           [&](wire::Stream& stream) { return messages.SendTo(stream, true); });
  };
  Status status = write();
  if (absl::IsAborted(status) && messages.uses_base()) {
    messages.DropBase();
    status = write();
  }
  TK_RETURN_IF_ERROR(status);
  messages.progress().Reach(BytesOf(segment));
  return messages.sent_bytes();
}

}  // namespace tensorkeep
