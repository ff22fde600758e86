#include "client/lib/save/segment_sender.h"

#include <future>

#include "client/lib/save/chunks.h"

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

  void Track(wire::Payload& payload) const {
    payload.owner =
        std::make_shared<std::pair<std::shared_ptr<const void>, std::shared_ptr<const void>>>(
            payload.owner, token_);
  }

 private:
  std::shared_ptr<std::promise<void>> token_ = std::make_shared<std::promise<void>>();
};

std::vector<PlannedChunk> Unclaimed(const std::vector<PlannedChunk>& chunks, const Claims& claims) {
  std::vector<PlannedChunk> unclaimed;
  auto claim = claims.begin();
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (claim != claims.end() && claim->chunk() == i) {
      ++claim;
    } else {
      unclaimed.push_back(chunks[i]);
    }
  }
  return unclaimed;
}

}  // namespace

StatusOr<uint64_t> SegmentSender::Send(const v1::Segment& segment,
                                       const std::stop_token& stop) const {
  TK_ASSIGN_OR_RETURN(const std::vector<PlannedChunk> chunks, ChunksOf(segment));
  v1::WriteRequest opening;
  opening.set_upload_id(upload_id);
  opening.set_segment(segment.number());
  opening.set_byte_order(source.natural_order());
  opening.set_base_id(base.id());
  TK_ASSIGN_OR_RETURN(*opening.mutable_claims(), base.ClaimsFor(segment, source, stop));

  const LentMemory loan;
  ProgressMeter::Task progress(meter);
  uint64_t sent_bytes = 0;
  const auto send = [&](wire::Stream& stream) -> Status {
    progress.Restart();
    TK_RETURN_IF_ERROR(stream.Send(opening));
    return ForEachGroup(source, Unclaimed(chunks, opening.claims()), opening.byte_order(),
                        [&](wire::Payload& group) -> Status {
                          v1::WriteRequest request;
                          for (const Bytes chunk : group.pieces)
                            *request.mutable_checksums() += HashOf(chunk).Encode();
                          loan.Track(group);
                          TK_RETURN_IF_ERROR(stream.Send(request, &group));
                          sent_bytes += group.size();
                          progress.Add(group.size());
                          return OkStatus();
                        });
  };

  const Transport::CallOptions options = {.bulk = true, .wait_for_turn = true, .stop = stop};
  Status status = connection.Call(*v1::WriteRequest::descriptor(), options, send);
  if (absl::IsAborted(status) && !opening.claims().empty()) {
    opening.clear_claims();
    status = connection.Call(*v1::WriteRequest::descriptor(), options, send);
  }
  TK_RETURN_IF_ERROR(status);
  progress.Reach(BytesOf(segment));
  return sent_bytes;
}

}  // namespace tensorkeep
