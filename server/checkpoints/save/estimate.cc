#include "server/checkpoints/save/estimate.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/limits.h"
#include "core/format/commit_record.h"
#include "core/format/objects.h"
#include "core/manifest/manifest.h"
#include "core/tensor/dtype.h"
#include "server/checkpoints/lifecycle/watching.h"
#include "server/checkpoints/save/begin.h"
#include "server/checkpoints/save/claims.h"
#include "server/checkpoints/save/encoding.h"
#include "server/checkpoints/state/space.h"

namespace tensorkeep::server {
namespace {

// Groups blobs that are likely to compress alike: those of one dtype, with sizes within a factor of
// four.
std::pair<v1::Dtype, int> KindOf(const v1::Blob& blob) {
  return {StoredDtype(blob),
          static_cast<int>(std::bit_width(std::min(BlobBytes(blob), 256 * kKiB)) / 2)};
}

// Returns the median rate of recent saves, weighted by size, so that neither tiny saves nor one
// that stalled count for much.
std::optional<double> RecentBytesPerSecond(Transaction& tx) {
  constexpr uint64_t kRecentSaves = 16;
  std::vector<std::pair<double, uint64_t>> rates;
  uint64_t total = 0;
  for (const CheckpointRow& row : ListRecentCommits(tx, kRecentSaves)) {
    const int64_t took_ms = std::max<int64_t>(1, row.committed_ms.value_or(0) - row.began_ms);
    rates.emplace_back(1000 * static_cast<double>(row.logical_bytes) / static_cast<double>(took_ms),
                       row.logical_bytes);
    total += row.logical_bytes;
  }
  std::ranges::sort(rates);
  uint64_t seen = 0;
  for (const auto& [rate, bytes] : rates) {
    seen += bytes;
    if (2 * seen > total) return rate;
  }
  return std::nullopt;
}

}  // namespace

StatusOr<Estimator> Estimator::Create(Store& store, v1::EstimateRequest request) {
  Name name{std::string(kDefaultProject)};
  if (!request.name().empty()) {
    TK_ASSIGN_OR_RETURN(name, ParseName(request.name()));
  }
  TK_ASSIGN_OR_RETURN(auto layout, Layout::Create(std::move(*request.mutable_manifest()),
                                                  store.settings().segment_bytes));
  return Estimator(store, std::move(request), std::move(name), std::move(layout));
}

Status Estimator::Refine(const v1::EstimateRequest& message) {
  for (const auto& sample : message.samples()) TK_RETURN_IF_ERROR(AddSample(sample));
  // A failed claim or a missing base is not an error here, since a real save would do without.
  const auto unless_aborted = [](const Status& status) {
    return absl::IsAborted(status) ? OkStatus() : status;
  };
  for (const auto& reuse : message.reuse()) TK_RETURN_IF_ERROR(unless_aborted(AddReuse(reuse)));
  for (const auto& sample : message.chunk_samples())
    TK_RETURN_IF_ERROR(unless_aborted(AddChunkSample(sample)));
  return OkStatus();
}

Status Estimator::AddSample(const v1::EstimateRequest::Sample& sample) {
  if (sample.blob() >= BlobCount(layout_->manifest))
    return Invalid("a sample names blob {}, which does not exist", sample.blob());
  const v1::Dtype dtype = StoredDtype(BlobAt(layout_->manifest, sample.blob()));
  const Bytes data = AsBytes(sample.data());
  if (data.empty() || data.size() > kMaxChunkBytes || data.size() % InfoOf(dtype).unit_bytes != 0) {
    return Invalid("a sample must be whole units, and at most 1 MiB");
  }
  if (!encoder_) encoder_.emplace();
  const PooledBuffer encoded(data.size());
  Shrinkage& shrinkage = sampled_[sample.blob()];
  shrinkage.before += data.size();
  shrinkage.after += encoder_->Encode(dtype, data, encoded.bytes()).value_or(data.size());
  return OkStatus();
}

Status Estimator::LoadBase() {
  if (base_) return OkStatus();
  return store_->catalog().Read([this](Transaction& tx) -> Status {
    TK_ASSIGN_OR_RETURN(
        const SaveEncoding encoding,
        SaveEncoding::Of(request_.compression(), request_.deltas(), GetProject(tx, name_.project)));
    TK_ASSIGN_OR_RETURN(base_, FindBase(*store_, tx, name_.project, request_.base_id()));
    if (encoding.deltas) {
      deltas_ = std::make_unique<DeltaEstimator>(*store_, StoredCheckpoint(*store_, base_->row()),
                                                 *layout_, encoding.compress);
    }
    return OkStatus();
  });
}

Status Estimator::AddChunkSample(const v1::EstimateRequest::ChunkSample& sample) {
  TK_RETURN_IF_ERROR(LoadBase());
  return deltas_ ? deltas_->AddSample(sample) : OkStatus();
}

Status Estimator::AddReuse(const v1::EstimateRequest::Reuse& reuse) {
  const Plan& plan = layout_->plan;
  if (reuse.segment() >= plan.segments().size())
    return Invalid("the plan has no segment {}", reuse.segment());
  TK_RETURN_IF_ERROR(LoadBase());
  const Plan::Segment& segment = plan.segments()[reuse.segment()];
  const DeltaBases* bases = nullptr;
  if (deltas_) {
    TK_ASSIGN_OR_RETURN(bases, deltas_->BasesOf(segment.writer));
  }
  TK_ASSIGN_OR_RETURN(
      const std::vector<ResolvedClaim> claims,
      ResolveClaims(*store_, *base_, plan.ChunksOf(reuse.segment()), reuse.claims(), bases));
  for (const ResolvedClaim& claim : claims) {
    if (claim.borrow) borrowed_[segment.first_chunk + claim.position] = claim.older.link != nullptr;
  }
  return OkStatus();
}

std::vector<double> Estimator::Ratios(bool compressed) const {
  const v1::Manifest& manifest = layout_->manifest;
  std::vector<double> ratios(BlobCount(manifest), 1);
  if (!compressed) return ratios;

  std::map<std::pair<v1::Dtype, int>, Shrinkage> by_kind;
  for (const auto& [blob, shrinkage] : sampled_) {
    Shrinkage& pooled = by_kind[KindOf(BlobAt(manifest, blob))];
    pooled.before += shrinkage.before;
    pooled.after += shrinkage.after;
  }
  for (uint32_t blob = 0; blob < ratios.size(); ++blob) {
    const auto own = sampled_.find(blob);
    const Shrinkage& shrinkage =
        own != sampled_.end() ? own->second : by_kind[KindOf(BlobAt(manifest, blob))];
    if (shrinkage.before > 0)
      ratios[blob] = static_cast<double>(shrinkage.after) / static_cast<double>(shrinkage.before);
  }
  return ratios;
}

double Estimator::ExpectedBytesOf(const Plan::Piece& piece, double ratio) const {
  if (!base_) return static_cast<double>(piece.bytes) * ratio;
  double bytes = 0;
  for (uint64_t i = 0; i < piece.chunk_count; ++i) {
    const Plan::Chunk chunk = {piece.shard, piece.first_in_shard + i};
    const auto borrowed = borrowed_.find(piece.shard->first_chunk + chunk.in_shard);
    if (borrowed != borrowed_.end()) {
      bytes += borrowed->second ? double{SegmentIndex::kLinkBytes} : 0;
    } else {
      bytes += (deltas_ ? deltas_->Predict(chunk) : std::nullopt).value_or(chunk.size() * ratio);
    }
  }
  return bytes;
}

uint64_t Estimator::AddUp(bool compressed, std::vector<v1::Sizes>& blobs) const {
  const Plan& plan = layout_->plan;
  const std::vector<double> ratios = Ratios(compressed);
  uint64_t total = ChargedSize(layout_->EncodedSize()) +
                   ChargedSize(CommitRecord::EncodedSize(plan.segments().size()));
  for (uint32_t segment = 0; segment < plan.segments().size(); ++segment) {
    uint64_t segment_size = SegmentIndex::kFooterBytes;
    for (const Plan::Piece& piece : plan.PiecesOf(segment)) {
      const uint64_t entries = piece.chunk_count * SegmentIndex::kEntryBytes;
      const uint64_t expected =
          entries + std::llround(ExpectedBytesOf(piece, ratios[piece.shard->blob]));
      v1::Sizes& sizes = blobs[piece.shard->blob];
      sizes.set_max_stored_bytes(sizes.max_stored_bytes() + entries + piece.bytes);
      sizes.set_expected_stored_bytes(sizes.expected_stored_bytes() + expected);
      segment_size += expected;
    }
    total += ChargedSize(segment_size);
  }
  return total;
}

Status Estimator::Answer(Reply<v1::EstimateResponse> reply) {
  Pager pager(reply);
  v1::EstimateResponse& first = pager.page();
  v1::Sizes& total = *first.mutable_total();
  total.set_logical_bytes(LogicalBytes(layout_->manifest));
  total.set_max_stored_bytes(layout_->MaxStoredBytes());
  TK_RETURN_IF_ERROR(store_->catalog().Read([&](Transaction& tx) -> Status {
    const ProjectRow project = GetProject(tx, name_.project);
    TK_ASSIGN_OR_RETURN(Space space, MeasureSpaceForSaves(*store_, tx));
    if (request_.without_own_uploads()) {
      for (const CheckpointRow& upload : ListRun(tx, name_, CheckpointState::kUploading))
        space.CountAsFree(upload.project, upload.reserved_bytes + upload.stored_bytes);
    }
    const Room room = space.RoomFor(project);
    first.set_trash_bytes(std::min(room.available_bytes, space.TrashBytes(project.name)));
    TK_ASSIGN_OR_RETURN(const SaveEncoding encoding,
                        SaveEncoding::Of(request_.compression(), request_.deltas(), project));
    first.set_fits(total.max_stored_bytes() <= room.available_bytes);
    first.set_available_bytes(room.available_bytes);
    first.set_limited_by(room.limited_by);
    first.set_compressed(encoding.compress);
    first.set_deltas(encoding.deltas);
    if (const auto rate = RecentBytesPerSecond(tx))
      first.set_expected_seconds(static_cast<double>(total.logical_bytes()) / *rate);
    if (const auto latest = ResolveName(tx, {name_.project, name_.run}))
      first.set_latest_id(latest->id);
    return OkStatus();
  }));
  for (const Plan::Segment& segment : layout_->plan.segments()) {
    if (deltas_) TK_RETURN_IF_ERROR(deltas_->BasesOf(segment.writer).status());
  }
  std::vector<v1::Sizes> blobs(BlobCount(layout_->manifest));
  total.set_expected_stored_bytes(AddUp(first.compressed(), blobs));

  for (uint32_t blob = 0; blob < blobs.size(); ++blob) {
    blobs[blob].set_logical_bytes(BlobBytes(BlobAt(layout_->manifest, blob)));
    *pager.page().add_blobs() = blobs[blob];
    TK_RETURN_IF_ERROR(pager.Added(blobs[blob]));
  }
  if (request_.want_plan()) TK_RETURN_IF_ERROR(AddWholePlan(layout_->plan, pager));
  return pager.Send();
}

}  // namespace tensorkeep::server
