#include "client/lib/load/fetch.h"

#include "client/lib/local/local_read.h"
#include "core/base/hash.h"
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

struct Batch {
  std::vector<Fill> fills;
  uint64_t bytes = 0;

  template <typename Request>
  Request RequestFor(const v1::OpenResponse& checkpoint) const {
    Request request;
    request.set_checkpoint_id(checkpoint.checkpoint().id());
    for (const auto& [from, into] : fills) SetSlice(from, into.size(), *request.add_slices());
    return request;
  }
};

// A fill that has been checked against the manifest.
struct TypedFill {
  Fill fill;
  v1::Dtype dtype;
};

std::vector<Batch> SplitIntoBatches(std::span<const TypedFill> fills, uint64_t batch_bytes) {
  std::vector<Batch> batches;
  for (const auto& [fill, dtype] : fills) {
    // Cut between chunks, so that none of them is read twice.
    const uint64_t step = RoundDown(batch_bytes, ChunkBytes(dtype));
    for (uint64_t done = 0; done < fill.into.size(); done += step) {
      const MutableBytes target = fill.into.subspan(done, std::min(step, fill.into.size() - done));
      if (batches.empty() || batches.back().bytes + target.size() > batch_bytes ||
          batches.back().fills.size() == kBatchSlices) {
        batches.emplace_back();
      }
      batches.back().fills.push_back({fill.from.Advanced(done), target});
      batches.back().bytes += target.size();
    }
  }
  return batches;
}

Status ReceiveBatch(wire::Stream& stream, const Batch& batch, ProgressMeter::Task& progress) {
  auto next_fill = batch.fills.begin();
  MutableBytes room;
  for (uint64_t left = batch.bytes; left > 0;) {
    v1::ReadResponse response;
    wire::Payload data;
    TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(response, &data));
    wire::PayloadReader reader(data);
    if (!received || reader.left() > left)
      return Damaged("the server did not send the {} bytes that were asked for", batch.bytes);
    left -= reader.left();

    std::vector<Bytes> landed;
    while (reader.left() > 0) {
      if (room.empty()) room = next_fill++->into;
      const MutableBytes part = room.first(std::min(room.size(), reader.left()));
      reader.CopyTo(part);
      landed.emplace_back(part);
      room = room.subspan(part.size());
    }
    if (HashOf(landed) != Hash::Decode(response.checksum())) {
      return Damaged("data from the server does not match its checksum; it changed on the way");
    }
    progress.Add(data.size());
  }
  return OkStatus();
}

// Fetches one batch. If it is `nearby`, what can be read from the server's files is read there.
Status FetchBatch(Connection& connection, const v1::OpenResponse& checkpoint, const Batch& batch,
                  bool nearby, v1::ByteOrder order, ProgressMeter& meter,
                  const std::stop_token& stop) {
  ProgressMeter::Task progress(meter);
  std::vector<bool> done(batch.fills.size());
  // An earlier batch may have found that the shortcut does not work.
  if (nearby) {
    TK_ASSIGN_OR_RETURN(nearby, connection.OffersShortcut(kLocalReadsFeature, stop));
  }
  if (nearby) {
    const auto request = batch.RequestFor<v1::LocateRequest>(checkpoint);
    std::vector<MutableBytes> targets(batch.fills.size());
    std::ranges::transform(batch.fills, targets.begin(), &Fill::into);
    TK_ASSIGN_OR_RETURN(done, ReadLocally(connection, request, targets, progress, stop));
  }

  Batch rest;
  for (size_t i = 0; i < done.size(); ++i) {
    if (done[i]) continue;
    rest.fills.push_back(batch.fills[i]);
    rest.bytes += batch.fills[i].into.size();
  }
  if (rest.fills.empty()) return OkStatus();
  auto request = rest.RequestFor<v1::ReadRequest>(checkpoint);
  request.set_byte_order(order);
  return connection.Call(*v1::ReadRequest::descriptor(), {.bulk = true, .stop = stop},
                         [&](wire::Stream& stream) -> Status {
                           progress.Reach(batch.bytes - rest.bytes);
                           TK_RETURN_IF_ERROR(stream.Send(request));
                           return ReceiveBatch(stream, rest, progress);
                         });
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
    (is_nearby && is_as_stored ? nearby : remote).push_back({fill, region.dtype});
    nearby_bytes += is_nearby && is_as_stored ? fill.into.size() : 0;
  }

  const int threads = std::max(connection.options().parallelism, 1);
  std::vector<Batch> batches = SplitIntoBatches(
      nearby, std::clamp(nearby_bytes / threads, kLeastLocateBatchBytes, kMostLocateBatchBytes));
  const size_t nearby_count = batches.size();
  std::ranges::move(SplitIntoBatches(remote, kReadBatchBytes), std::back_inserter(batches));
  return ParallelFor(batches.size(), threads, stop, [&](size_t i, const std::stop_token& halt) {
    return FetchBatch(connection, checkpoint, batches[i], i < nearby_count, order, meter, halt);
  });
}

}  // namespace tensorkeep
