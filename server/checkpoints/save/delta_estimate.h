// Predicts the size of a save's deltas from some of its chunks.
#pragma once

#include <map>
#include <memory>

#include "core/format/chunk_encoder.h"
#include "server/checkpoints/save/delta_bases.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// Not thread-safe.
class DeltaEstimator {
 public:
  // `store` and `layout` must outlive the estimator.
  DeltaEstimator(Store& store, StoredCheckpoint base, const Layout& layout, bool compress)
      : store_(store), base_(std::move(base)), layout_(layout), encoder_(compress) {}

  StatusOr<const DeltaBases*> BasesOf(uint32_t writer);

  // Encodes the chunk as a save would.
  Status AddSample(const v1::EstimateRequest::ChunkSample& sample);

  // Returns the chunk's stored size, with its link in the index. That is exact for a sample.
  // Returns nothing for any other chunk that has no base, or whose like has not been sampled.
  std::optional<double> Predict(const Plan::Chunk& chunk) const;

 private:
  // Chunks are alike if they have one dtype, and were all deltas in the last save or none was. A
  // chunk's size is predicted in proportion to its weight: the size of its last delta, or its own.
  using Kind = std::pair<v1::Dtype, bool>;
  struct Sums {
    double weight = 0;
    double stored_bytes = 0;
  };
  std::pair<Kind, double> KindAndWeight(const Plan::Chunk& chunk,
                                        const DeltaBases::Candidate& candidate) const;

  Store& store_;
  StoredCheckpoint base_;
  const Layout& layout_;
  ChunkEncoder encoder_;
  std::map<uint32_t, std::shared_ptr<const DeltaBases>> by_writer_;
  // The samples' stored sizes, by their numbers in the plan.
  std::map<uint64_t, uint32_t> sampled_;
  std::map<Kind, Sums> sums_;
};

}  // namespace tensorkeep::server
