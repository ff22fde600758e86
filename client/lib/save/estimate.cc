#include "client/lib/save/estimate.h"

#include "client/lib/progress_meter.h"
#include "client/lib/save/chunks.h"
#include "client/lib/save/request.h"
#include "client/lib/save/reuse.h"
#include "client/lib/save/samples.h"
#include "core/base/parallel.h"

namespace tensorkeep {
namespace {

// Finds the chunks that the base already has. Returns one message for each segment that has any.
StatusOr<std::vector<v1::EstimateRequest>> FindReuse(Connection& connection,
                                                     const v1::EstimateResponse& planned,
                                                     const Source& source, const Base& base,
                                                     const Control& control) {
  uint64_t total_bytes = 0;
  for (const v1::Segment& segment : planned.segments()) total_bytes += BytesOf(segment);
  ProgressMeter meter(control, total_bytes);
  std::vector<v1::EstimateRequest> messages(base.empty() ? 0 : planned.segments_size());
  TK_RETURN_IF_ERROR(ParallelFor(
      messages.size(), connection.options().parallelism, control.stop,
      [&](size_t i, const std::stop_token& stop) -> Status {
        const v1::Segment& segment = planned.segments(static_cast<int>(i));
        v1::EstimateRequest::Reuse& reuse = *messages[i].add_reuse();
        reuse.set_segment(segment.number());
        TK_ASSIGN_OR_RETURN(Base::Comparison compared, base.Compare(segment, source, stop));
        *reuse.mutable_claims() = std::move(compared.claims);
        meter.Add(BytesOf(segment));
        return OkStatus();
      }));
  std::erase_if(messages, [](const v1::EstimateRequest& message) {
    return message.reuse(0).claims().empty();
  });
  return messages;
}

}  // namespace

StatusOr<v1::EstimateResponse> EstimateSave(Connection& connection, const std::string& name,
                                            const v1::Manifest& described, const Source* source,
                                            const SaveOptions& options) {
  TK_ASSIGN_OR_RETURN(const v1::Manifest manifest, ManifestToSave(described, options));
  v1::EstimateRequest first;
  first.set_name(name);
  first.set_compression(CompressionOf(options));
  TK_ASSIGN_OR_RETURN(const v1::Deltas deltas, DeltasOf(options));
  first.set_deltas(deltas);
  first.set_without_own_uploads(options.abort_older || (options.job && options.job->abort_dead()));
  first.set_want_plan(source != nullptr && options.reuse && !name.empty());
  v1::EstimateResponse response;
  const auto ask = [&](Connection::Body send_more) {
    return connection.Call(*v1::EstimateRequest::descriptor(), {.stop = options.control.stop},
                           [&](wire::Stream& stream) -> Status {
                             TK_RETURN_IF_ERROR(SendWithManifest(stream, first, manifest));
                             TK_RETURN_IF_ERROR(send_more(stream));
                             return Connection::ReceiveMerged(stream, response);
                           });
  };
  TK_RETURN_IF_ERROR(ask([](wire::Stream&) { return OkStatus(); }));
  if (source == nullptr) return response;

  // The first response tells whether the project compresses, and whether the run has a base.
  TK_ASSIGN_OR_RETURN(const Base base, Base::Fetch(connection, options, response.latest_id()));
  TK_ASSIGN_OR_RETURN(const auto reuse,
                      FindReuse(connection, response, *source, base, options.control));
  google::protobuf::RepeatedPtrField<v1::Segment> plan;
  plan.Swap(response.mutable_segments());
  const bool compressed = response.compressed();
  const bool has_deltas = response.deltas() && !base.empty();
  if (!compressed && !has_deltas && reuse.empty()) return response;

  first.set_want_plan(false);
  first.set_base_id(base.id());
  TK_RETURN_IF_ERROR(ask([&](wire::Stream& stream) -> Status {
    for (const v1::EstimateRequest& message : reuse) TK_RETURN_IF_ERROR(stream.Send(message));
    if (has_deltas) {
      TK_RETURN_IF_ERROR(
          DrawChunkSamples(*source, plan, [&](v1::EstimateRequest::ChunkSample& sample) {
            v1::EstimateRequest message;
            message.add_chunk_samples()->Swap(&sample);
            return stream.Send(message);
          }));
    }
    if (!compressed) return OkStatus();
    return DrawSamples(*source, manifest, [&](v1::EstimateRequest::Sample& sample) {
      v1::EstimateRequest message;
      message.add_samples()->Swap(&sample);
      return stream.Send(message);
    });
  }));
  return response;
}

}  // namespace tensorkeep
