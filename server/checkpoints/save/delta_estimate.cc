#include "server/checkpoints/save/delta_estimate.h"

#include "core/manifest/manifest.h"

namespace tensorkeep::server {

StatusOr<const DeltaBases*> DeltaEstimator::BasesOf(uint32_t writer) {
  if (const auto found = by_writer_.find(writer); found != by_writer_.end())
    return found->second.get();
  TK_ASSIGN_OR_RETURN(auto bases, DeltaBases::Choose(store_, base_, layout_, writer));
  return (by_writer_[writer] = std::move(bases)).get();
}

std::pair<DeltaEstimator::Kind, double> DeltaEstimator::KindAndWeight(
    const Plan::Chunk& chunk, const DeltaBases::Candidate& candidate) const {
  const bool was_delta = candidate.last_delta_bytes > 0;
  return {{StoredDtype(BlobAt(layout_.manifest, chunk.shard->blob)), was_delta},
          static_cast<double>(was_delta ? candidate.last_delta_bytes + SegmentIndex::kLinkBytes
                                        : chunk.size())};
}

Status DeltaEstimator::AddSample(const v1::EstimateRequest::ChunkSample& sample) {
  const std::optional<Plan::Chunk> chunk = layout_.plan.ChunkAt({sample.segment(), sample.chunk()});
  if (!chunk || chunk->size() != sample.data().size())
    return Invalid("a chunk sample must be a whole chunk of the plan");
  TK_ASSIGN_OR_RETURN(const DeltaBases* bases, BasesOf(chunk->shard->writer()));
  const DeltaBases::Candidate* candidate = bases->Find(*chunk);
  std::optional<ChunkEncoder::Base> base;
  if (candidate != nullptr) {
    const StatusOr<Bytes> bytes = base_.ReadBase(candidate->link.base);
    const Status reported = base_.Report(bytes.status());
    if (!absl::IsDataLoss(bytes.status())) TK_RETURN_IF_ERROR(reported);
    if (bytes.ok()) base = {&candidate->link.base, *bytes};
  }

  std::string data = sample.data();
  const auto [codec, size] = encoder_.Encode(
      StoredDtype(BlobAt(layout_.manifest, chunk->shard->blob)), AsMutableBytes(data), base);
  const uint32_t stored_bytes = size + (codec == Codec::kDelta ? SegmentIndex::kLinkBytes : 0);
  sampled_[chunk->shard->first_chunk + chunk->in_shard] = stored_bytes;
  if (candidate == nullptr) return OkStatus();
  const auto [kind, weight] = KindAndWeight(*chunk, *candidate);
  sums_[kind].weight += weight;
  sums_[kind].stored_bytes += stored_bytes;
  return OkStatus();
}

std::optional<double> DeltaEstimator::Predict(const Plan::Chunk& chunk) const {
  if (const auto found = sampled_.find(chunk.shard->first_chunk + chunk.in_shard);
      found != sampled_.end())
    return found->second;
  const auto bases = by_writer_.find(chunk.shard->writer());
  const DeltaBases::Candidate* candidate =
      bases == by_writer_.end() ? nullptr : bases->second->Find(chunk);
  if (candidate == nullptr) return std::nullopt;
  const auto [kind, weight] = KindAndWeight(chunk, *candidate);
  const auto sums = sums_.find(kind);
  if (sums != sums_.end()) return weight * sums->second.stored_bytes / sums->second.weight;
  return kind.second ? std::optional(weight) : std::nullopt;
}

}  // namespace tensorkeep::server
