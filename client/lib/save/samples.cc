// Short windows, spread evenly over all bytes, so that each blob is sampled in proportion to its
// size and from end to end. Neighbouring windows are joined into a sample, which compresses much as
// the chunks around it would.
#include "client/lib/save/samples.h"

#include <algorithm>
#include <random>

#include "core/format/planned_segment.h"
#include "core/manifest/manifest.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {
namespace {

constexpr uint64_t kWindowBytes = 8 * kKiB;
// A sample is large enough that its Huffman table adds little, and small enough not to mix
// dissimilar parts of a blob.
constexpr uint64_t kSampleBytes = 64 * kKiB;
// Bounds on the total sampled. Small checkpoints are read whole, and very large ones below 1%.
constexpr uint64_t kLeastSampledBytes = 4 * kMiB;
constexpr uint64_t kMostSampledBytes = 256 * kMiB;

uint64_t StoredBytesOf(const v1::Blob& blob) {
  return TensorBytes(StoredDtype(blob), AddressableShape(blob));
}

// Samples one window from each of `count` equal parts of the blob. Its position within the part is
// random, since even spacing could line up with the rows.
Status SampleBlob(const Source& source, uint32_t index, const v1::Blob& blob, uint64_t count,
                  absl::FunctionRef<Status(v1::EstimateRequest::Sample&)> send) {
  const uint64_t unit = InfoOf(StoredDtype(blob)).unit_bytes;
  const uint64_t part = RoundDown(StoredBytesOf(blob) / count, unit);
  const uint64_t window = std::min(RoundDown(kWindowBytes, unit), part);
  std::minstd_rand random(index + 1);
  for (uint64_t done = 0; done < count;) {
    const uint64_t windows = std::min(count - done, kSampleBytes / window);
    v1::EstimateRequest::Sample sample;
    sample.set_blob(index);
    sample.mutable_data()->resize(windows * window);
    std::vector<Fill> fills;
    for (uint64_t i = 0; i < windows; ++i, ++done) {
      const uint64_t within =
          RoundDown(std::uniform_int_distribution<uint64_t>(0, part - window)(random), unit);
      fills.push_back({{.blob = index, .dtype = StoredDtype(blob), .offset = done * part + within},
                       AsMutableBytes(*sample.mutable_data()).subspan(i * window, window)});
    }
    TK_RETURN_IF_ERROR(source.Read(fills, kCanonicalOrder));
    TK_RETURN_IF_ERROR(send(sample));
  }
  return OkStatus();
}

}  // namespace

Status DrawChunkSamples(const Source& source,
                        const google::protobuf::RepeatedPtrField<v1::Segment>& plan,
                        absl::FunctionRef<Status(v1::EstimateRequest::ChunkSample&)> send) {
  uint64_t total = 0;
  for (const v1::Segment& segment : plan) total += BytesOf(segment);
  // One chunk is taken from each run of this many, at random, since even spacing could line up with
  // the layers.
  const uint64_t thinning = DivideUp(std::max<uint64_t>(total, 1), kMostSampledBytes);
  std::minstd_rand random(total);
  uint64_t seen = 0;
  uint64_t chosen = 0;
  for (const v1::Segment& segment : plan) {
    TK_ASSIGN_OR_RETURN(const std::vector<PlannedChunk> chunks, ChunksOf(segment));
    for (uint32_t position = 0; position < chunks.size(); ++position, ++seen) {
      if (seen % thinning == 0) chosen = seen + random() % thinning;
      if (seen != chosen) continue;
      v1::EstimateRequest::ChunkSample sample;
      sample.set_segment(segment.number());
      sample.set_chunk(position);
      sample.mutable_data()->resize(chunks[position].size);
      TK_RETURN_IF_ERROR(source.ReadOne(chunks[position].from,
                                        AsMutableBytes(*sample.mutable_data()), kCanonicalOrder));
      TK_RETURN_IF_ERROR(send(sample));
    }
  }
  return OkStatus();
}

Status DrawSamples(const Source& source, const v1::Manifest& manifest,
                   absl::FunctionRef<Status(v1::EstimateRequest::Sample&)> send) {
  uint64_t total = 0;
  for (const v1::Blob& blob : manifest.blobs()) total += StoredBytesOf(blob);
  const uint64_t budget = std::clamp(total / 100, kLeastSampledBytes, kMostSampledBytes);
  const uint64_t thinning = std::max<uint64_t>(1, total / budget);

  // Blobs that are too small for a window of their own add their bytes to this credit. The blob
  // that brings it up to a window's worth is sampled.
  uint64_t credit = 0;
  for (uint32_t index = 0; index < BlobCount(manifest); ++index) {
    const v1::Blob& blob = BlobAt(manifest, index);
    const uint64_t bytes = StoredBytesOf(blob);
    if (bytes == 0) continue;
    const uint64_t covered_by_window = std::min(kWindowBytes, bytes) * thinning;
    uint64_t count = DivideUp(bytes, covered_by_window);
    if (bytes < covered_by_window) {
      credit += bytes;
      count = credit >= covered_by_window ? 1 : 0;
      credit -= count * covered_by_window;
    }
    if (count > 0) TK_RETURN_IF_ERROR(SampleBlob(source, index, blob, count, send));
  }
  return OkStatus();
}

}  // namespace tensorkeep
