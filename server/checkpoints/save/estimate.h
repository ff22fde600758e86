// Estimating how much space and time a save would take.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/checkpoints/save/delta_estimate.h"
#include "server/checkpoints/state/reply.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// Processes an Estimate call's messages as they arrive, so that samples need not be kept. Not
// thread-safe.
class Estimator {
 public:
  // The request has the first message's fields, and the whole manifest.
  static StatusOr<Estimator> Create(Store& store, v1::EstimateRequest request);

  // Refines the estimate with the message's samples and claims.
  Status Refine(const v1::EstimateRequest& message);

  Status Answer(Reply<v1::EstimateResponse> reply);

 private:
  struct Shrinkage {
    uint64_t before = 0;
    uint64_t after = 0;
  };

  Estimator(Store& store, v1::EstimateRequest request, Name name,
            std::shared_ptr<const Layout> layout)
      : store_(&store),
        request_(std::move(request)),
        name_(std::move(name)),
        layout_(std::move(layout)) {}

  Status AddSample(const v1::EstimateRequest::Sample& sample);
  // Looks up the base, unless that has been done.
  Status LoadBase();
  Status AddChunkSample(const v1::EstimateRequest::ChunkSample& sample);
  Status AddReuse(const v1::EstimateRequest::Reuse& reuse);
  // Returns each blob's expected ratio of stored size to raw size.
  std::vector<double> Ratios(bool compressed) const;
  // Fills in each blob's sizes, and returns the expected total of stored bytes.
  uint64_t AddUp(bool compressed, std::vector<v1::Sizes>& blobs) const;
  // Returns the expected size of a piece's data and links.
  double ExpectedBytesOf(const Plan::Piece& piece, double ratio) const;

  Store* store_;
  v1::EstimateRequest request_;
  Name name_;
  std::shared_ptr<const Layout> layout_;
  std::optional<PlaneEncoder> encoder_;
  std::optional<StoredCheckpoint> base_;
  std::map<uint32_t, Shrinkage> sampled_;  // By blob.
  // Set once the base is loaded, if the save would store deltas.
  std::unique_ptr<DeltaEstimator> deltas_;
  // The chunks that would be borrowed from the base, by their numbers in the plan, and whether each
  // is a delta.
  absl::flat_hash_map<uint64_t, bool> borrowed_;
};

}  // namespace tensorkeep::server
