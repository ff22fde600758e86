#include "server/checkpoints/save/write.h"

#include <set>

#include "core/base/text.h"
#include "core/format/objects.h"
#include "core/tensor/byte_order.h"
#include "server/catalog/tables/locks.h"
#include "server/checkpoints/save/attempt.h"
#include "server/checkpoints/save/chunk_feeder.h"
#include "server/checkpoints/save/uploads.h"
#include "server/checkpoints/state/lookups.h"
#include "server/segments/segment_writer.h"

namespace tensorkeep::server {
namespace {

// A Write renews the lease only if nothing else has for this long. Our own clients' heartbeats come
// more often.
constexpr std::chrono::seconds kMostSilence{3};

// The answers to two questions that each of a segment's transactions begins with.
class UploadLookup {
 public:
  UploadLookup(Transaction& tx, const std::string& id, uint32_t number)
      : id_(id),
        number_(number),
        upload_(AskForCheckpoint(tx, id)),
        segment_(AskForSegment(tx, id, number)) {}

  // Returns the upload, or nothing if it already has this segment.
  StatusOr<std::optional<CheckpointRow>> UploadIfLacking() {
    TK_ASSIGN_OR_RETURN(CheckpointRow upload,
                        RequireUpload(upload_.First(), id_, /*or_committed=*/true));
    if (number_ >= upload.segment_count) {
      return Invalid("there is no segment {}; the plan has {}", number_,
                     Counted(upload.segment_count, "segment"));
    }
    if (upload.committed_ms || segment_.First()) return std::nullopt;
    return upload;
  }

 private:
  const std::string& id_;
  const uint32_t number_;
  Transaction::Later<CheckpointRow> upload_;
  Transaction::Later<SegmentRow> segment_;
};

struct StartedSegment {
  // Absent if the upload already has the segment.
  std::optional<CheckpointRow> upload;
  std::optional<StoredCheckpoint> base;
  int64_t now_ms = 0;
};

// Takes one round trip to the database.
StatusOr<StartedSegment> StartSegment(Store& store, Transaction& tx, Attempt& attempt,
                                      const v1::WriteRequest& first) {
  LockProjectOf(tx, first.upload_id(), LockMode::kShared);
  Transaction::Later<Hash> inserted = attempt.StartSegment(tx, first.upload_id());
  UploadLookup lookup(tx, first.upload_id(), first.segment());
  std::optional<BaseLookup> base;
  if (!first.claims().empty()) base.emplace(tx, first);
  tx.Commit();

  if (!inserted.First() && tx.status().ok()) attempt.NoteNotStarted();
  StartedSegment started = {.now_ms = tx.now_ms()};
  TK_ASSIGN_OR_RETURN(started.upload, lookup.UploadIfLacking());
  if (started.upload && base) {
    TK_ASSIGN_OR_RETURN(started.base, base->Find(store, started.upload->project));
  }
  return started;
}

// Does nothing if the base has been removed since the upload began.
Status UseDeltaBase(Store& store, const CheckpointRow& upload, const Layout& layout,
                    uint32_t segment, ChunkFeeder& feeder) {
  StatusOr<StoredCheckpoint> base = store.catalog().Read(
      [&](Transaction& tx) { return FindBase(store, tx, upload.project, upload.delta_base); });
  if (absl::IsAborted(base.status())) return OkStatus();
  TK_RETURN_IF_ERROR(base.status());
  const uint32_t writer = layout.plan.segments()[segment].writer;
  auto bases = store.cache().Get<DeltaBases>(fmt::format("bases {} {}", upload.id, writer), [&] {
    return DeltaBases::Choose(store, *base, layout, writer);
  });
  if (absl::IsNotFound(bases.status())) return OkStatus();
  TK_RETURN_IF_ERROR(bases.status());
  feeder.UseDeltas(*std::move(base), *std::move(bases));
  return OkStatus();
}

// Takes two round trips. Returns the upload, unless another attempt has been recorded first.
StatusOr<std::optional<CheckpointRow>> RecordSegment(Transaction& tx, Attempt& attempt,
                                                     const SegmentRow& segment,
                                                     const std::set<Hash>& borrowed) {
  LockProjectOf(tx, segment.checkpoint, LockMode::kShared);
  LockSegment(tx, segment.checkpoint, segment.number);
  UploadLookup lookup(tx, segment.checkpoint, segment.number);
  Transaction::Later<ObjectRow> own = AskForObject(tx, attempt.id());
  std::vector<Transaction::Later<ObjectRow>> holders;
  holders.reserve(borrowed.size());
  for (const Hash& holder : borrowed) holders.push_back(AskForObject(tx, holder));

  TK_ASSIGN_OR_RETURN(std::optional<CheckpointRow> upload, lookup.UploadIfLacking());
  if (!upload) return upload;
  for (Transaction::Later<ObjectRow>& holder : holders) {
    const std::optional<ObjectRow> object = holder.First();
    if (!object || object->state != ObjectState::kLive)
      return ClaimFailed("the base has been deleted");
    AddReference(tx, segment.checkpoint, object->id);
  }
  TK_RETURN_IF_ERROR(attempt.MakeLive(tx, own.First(), segment.size));
  InsertSegment(tx, segment);
  return upload;
}

SegmentRow RowOf(const std::string& upload_id, uint32_t number, const WrittenSegment& written) {
  const SegmentLocation& location = written.location;
  return {.checkpoint = upload_id,
          .number = number,
          .object = location.object,
          .size = location.size,
          .index_size = location.index_size,
          .index_checksum = location.index_checksum,
          .digest_terms = written.digest_terms,
          .nan_count = written.non_finite.nan,
          .inf_count = written.non_finite.inf,
          .remainder_terms = written.remainder_terms,
          .pending_bytes = ChargedSize(location.size)};
}

}  // namespace

Status Write(Store& store, wire::Stream& requests) {
  v1::WriteRequest request;
  wire::Payload data;
  TK_ASSIGN_OR_RETURN(bool more, requests.Receive(request, &data));
  if (!more) return Invalid("Write needs at least one message");
  TK_RETURN_IF_ERROR(CheckByteOrder(request.byte_order()));
  if (request.claims().size() > int{kMaxSegmentChunks})
    return Invalid("there are more claims than a segment has chunks");
  const uint32_t number = request.segment();

  Attempt attempt(store, kSegmentKind, number);
  TK_ASSIGN_OR_RETURN(StartedSegment started, store.catalog().Append([&](Transaction& tx) {
    return StartSegment(store, tx, attempt, request);
  }));
  if (!started.upload) return OkStatus();
  const CheckpointRow& upload = *started.upload;
  TK_RETURN_IF_ERROR(RenewIfStale(store, upload, started.now_ms, kMostSilence));

  TK_ASSIGN_OR_RETURN(const auto layout, LayoutOfUpload(store, upload));
  TK_ASSIGN_OR_RETURN(
      SegmentWriter writer,
      SegmentWriter::Create(store.objects(), attempt.id(), *layout,
                            Hash::FromHex(upload.id).value_or(Hash()), number, upload.compress));
  ChunkFeeder feeder(store, writer, request.byte_order());
  if (!upload.delta_base.empty())
    TK_RETURN_IF_ERROR(UseDeltaBase(store, upload, *layout, number, feeder));
  if (started.base)
    TK_RETURN_IF_ERROR(feeder.Claim(*std::move(started.base), *layout, request, started.now_ms));
  while (more) {
    TK_RETURN_IF_ERROR(feeder.AddMessage(request, data));
    data = {};
    TK_ASSIGN_OR_RETURN(more, requests.Receive(request, &data));
  }
  if (writer.position() < writer.chunk_count()) {
    return Invalid("segment {} has {}, but the stream ended after {}", number,
                   Counted(writer.chunk_count(), "chunk"), writer.position());
  }
  TK_ASSIGN_OR_RETURN(const WrittenSegment written, writer.Finish());
  store.conversions().swapped_on_save += written.swapped_bytes;

  SegmentRow segment = RowOf(upload.id, number, written);
  segment.borrowed_checked_ms = feeder.borrowed_checked_ms();
  int64_t now_ms = 0;
  const std::set<Hash> borrowed = feeder.BorrowedBy(attempt.id());
  const auto recorded_in = attempt.Conclude([&](Transaction& tx) {
    auto result = RecordSegment(tx, attempt, segment, borrowed);
    now_ms = tx.now_ms();
    return result;
  });
  // A client that made no claim knows nothing of the base, and only has to try again.
  if (absl::IsAborted(recorded_in.status()) && !started.base)
    return Error(StatusCode::kUnavailable, "the base of its deltas was deleted; send it again");
  TK_RETURN_IF_ERROR(recorded_in.status());
  return *recorded_in ? RenewIfStale(store, **recorded_in, now_ms, kMostSilence) : OkStatus();
}

}  // namespace tensorkeep::server
