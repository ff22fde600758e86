#include "client/lib/load/fetch.h"

#include "client/lib/load/remote_read.h"
#include "client/lib/local/local_read.h"
#include "core/base/parallel.h"
#include "core/manifest/manifest.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"
#include "core/wire/features.h"

namespace tensorkeep {
namespace {

// The limits of one call. They are small enough to spread a load over threads and to make retries
// cheap. Locate costs as much as reading several megabytes locally, so its batches can be larger.
constexpr uint64_t kReadBatchBytes = 32 * kMiB;
constexpr uint64_t kLeastLocateBatchBytes = 16 * kMiB;
constexpr uint64_t kMostLocateBatchBytes = 64 * kMiB;
constexpr size_t kBatchSlices = 8192;

// The bytes of a fill's target from `offset` on.
struct FillPart {
  const Fill* fill;
  uint64_t offset;
  uint64_t size;
};

struct Batch {
  std::vector<FillPart> parts;
  uint64_t bytes = 0;

  void Add(const FillPart& part) {
    parts.push_back(part);
    bytes += part.size;
  }

  template <typename Request>
  Request RequestFor(const v1::OpenResponse& checkpoint) const {
    Request request;
    request.set_checkpoint_id(checkpoint.checkpoint().id());
    for (const auto& [fill, offset, size] : parts) {
      v1::Slice& slice = *request.add_slices();
      SetSlice(fill->from.Advanced(offset), size, slice);
      slice.set_blob(StoredIndexOf(checkpoint, slice.blob()));
    }
    return request;
  }

  std::vector<MutableBytes> Targets() const {
    std::vector<MutableBytes> targets;
    targets.reserve(parts.size());
    for (const auto& [fill, offset, size] : parts)
      targets.push_back(fill->into.subspan(offset, size));
    return targets;
  }
};

// A fill that has been checked against the manifest.
struct TypedFill {
  const Fill* fill;
  v1::Dtype dtype;
};

std::vector<Batch> SplitIntoBatches(std::span<const TypedFill> fills, uint64_t batch_bytes) {
  std::vector<Batch> batches;
  for (const auto& [fill, dtype] : fills) {
    // Cut between chunks, so that none of them is read twice.
    const uint64_t step = RoundDown(batch_bytes, ChunkBytes(dtype));
    for (uint64_t done = 0; done < fill->into.size(); done += step) {
      const uint64_t size = std::min(step, fill->into.size() - done);
      if (batches.empty() || batches.back().bytes + size > batch_bytes ||
          batches.back().parts.size() == kBatchSlices) {
        batches.emplace_back();
      }
      batches.back().Add({fill, done, size});
    }
  }
  return batches;
}

// Fetches one batch. If it is `nearby`, what can be read from the server's files is read there.
Status FetchBatch(Connection& connection, const v1::OpenResponse& checkpoint, const Batch& batch,
                  bool nearby, v1::ByteOrder order, ProgressMeter& meter,
                  const std::stop_token& stop) {
  ProgressMeter::Task progress(meter);
  std::vector<bool> done(batch.parts.size());
  // An earlier batch may have found that the shortcut does not work.
  if (nearby) {
    TK_ASSIGN_OR_RETURN(nearby, connection.OffersShortcut(kLocalReadsFeature, stop));
  }
  if (nearby) {
    const auto request = batch.RequestFor<v1::LocateRequest>(checkpoint);
    TK_ASSIGN_OR_RETURN(done, ReadLocally(connection, request, batch.Targets(), progress, stop));
  }

  Batch rest;
  for (size_t i = 0; i < done.size(); ++i) {
    if (!done[i]) rest.Add(batch.parts[i]);
  }
  if (rest.parts.empty()) return OkStatus();

  auto request = rest.RequestFor<v1::ReadRequest>(checkpoint);
  request.set_byte_order(order);
  return ReadRemotely(connection, std::move(request), rest.Targets(), progress,
                      batch.bytes - rest.bytes, stop);
}

}  // namespace

Status Fetch(Connection& connection, const v1::OpenResponse& checkpoint,
             std::span<const Fill> fills, v1::ByteOrder order, ProgressMeter& meter,
             const std::stop_token& stop) {
  TK_RETURN_IF_ERROR(CheckByteOrder(order));
  if (fills.empty()) return OkStatus();
  TK_ASSIGN_OR_RETURN(const bool is_nearby, connection.OffersShortcut(kLocalReadsFeature, stop));
  std::vector<TypedFill> nearby;
  std::vector<TypedFill> remote;
  uint64_t nearby_bytes = 0;
  for (const Fill& fill : fills) {
    TK_ASSIGN_OR_RETURN(const Region region,
                        Resolve(checkpoint.manifest(), fill.from, fill.into.size()));
    // Only the server casts and changes the byte order.
    const bool is_as_stored =
        region.dtype == StoredDtype(BlobAt(checkpoint.manifest(), region.blob)) &&
        CheckDtypeSupportsOrder(region.dtype, order).ok() &&
        !NeedsConversion(region.dtype, kCanonicalOrder, order);
    (is_nearby && is_as_stored ? nearby : remote).push_back({&fill, region.dtype});
    nearby_bytes += is_nearby && is_as_stored ? fill.into.size() : 0;
  }

  TK_ASSIGN_OR_RETURN(const int threads, connection.StreamCount(stop));
  std::vector<Batch> batches = SplitIntoBatches(
      nearby, std::clamp(nearby_bytes / threads, kLeastLocateBatchBytes, kMostLocateBatchBytes));
  const size_t nearby_count = batches.size();
  std::ranges::move(SplitIntoBatches(remote, kReadBatchBytes), std::back_inserter(batches));
  return ParallelFor(batches.size(), threads, stop, [&](size_t i, const std::stop_token& halt) {
    return FetchBatch(connection, checkpoint, batches[i], i < nearby_count, order, meter, halt);
  });
}

}  // namespace tensorkeep
