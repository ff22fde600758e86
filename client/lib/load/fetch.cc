#include "client/lib/load/fetch.h"

#include "core/base/hash.h"
#include "core/base/parallel.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {
namespace {

// The limits of one Read call. They are small enough to spread a load over threads and to make
// retries cheap.
constexpr uint64_t kBatchBytes = 32 * kMiB;
constexpr size_t kBatchSlices = 8192;

struct Batch {
  v1::ReadRequest request;
  std::vector<MutableBytes> targets;
  uint64_t bytes = 0;
};

StatusOr<std::vector<Batch>> SplitIntoBatches(const v1::OpenResponse& checkpoint,
                                              std::span<const Fill> fills, v1::ByteOrder order) {
  std::vector<Batch> batches;
  for (const auto& [from, into] : fills) {
    TK_ASSIGN_OR_RETURN(const Region region, Resolve(checkpoint.manifest(), from, into.size()));
    // Cut between chunks, so that the server reads none of them twice.
    const uint64_t step = RoundDown(kBatchBytes, ChunkBytes(region.dtype));
    for (uint64_t done = 0; done < into.size(); done += step) {
      const MutableBytes target = into.subspan(done, std::min(step, into.size() - done));
      if (batches.empty() || batches.back().bytes + target.size() > kBatchBytes ||
          batches.back().targets.size() == kBatchSlices) {
        v1::ReadRequest& request = batches.emplace_back().request;
        request.set_checkpoint_id(checkpoint.checkpoint().id());
        request.set_byte_order(order);
      }
      Batch& batch = batches.back();
      SetSlice(from.Advanced(done), target.size(), *batch.request.add_slices());
      batch.targets.push_back(target);
      batch.bytes += target.size();
    }
  }
  return batches;
}

Status ReceiveBatch(wire::Stream& stream, const Batch& batch, ProgressMeter::Task& progress) {
  auto next_target = batch.targets.begin();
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
      if (room.empty()) room = *next_target++;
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

}  // namespace

Status Fetch(Connection& connection, const v1::OpenResponse& checkpoint,
             std::span<const Fill> fills, v1::ByteOrder order, ProgressMeter& meter,
             const std::stop_token& stop) {
  TK_RETURN_IF_ERROR(CheckByteOrder(order));
  TK_ASSIGN_OR_RETURN(const std::vector<Batch> batches, SplitIntoBatches(checkpoint, fills, order));
  return ParallelFor(batches.size(), connection.options().parallelism, stop,
                     [&](size_t i, const std::stop_token& halt) {
                       ProgressMeter::Task progress(meter);
                       return connection.Call(*v1::ReadRequest::descriptor(),
                                              {.bulk = true, .stop = halt},
                                              [&](wire::Stream& stream) -> Status {
                                                progress.Restart();
                                                TK_RETURN_IF_ERROR(stream.Send(batches[i].request));
                                                return ReceiveBatch(stream, batches[i], progress);
                                              });
                     });
}

}  // namespace tensorkeep
