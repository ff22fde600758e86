#include "core/format/layout.h"

#include "core/base/limits.h"
#include "core/format/commit_record.h"
#include "core/format/index.h"
#include "core/format/objects.h"
#include "core/manifest/check.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kManifestMagic = "TKMANIFE";

}  // namespace

Layout::Layout(v1::Manifest checked, uint64_t bytes_per_segment)
    : manifest(std::move(checked)),
      segment_bytes(bytes_per_segment),
      plan(manifest, segment_bytes),
      lookup(manifest, plan),
      digest(manifest),
      remainder(manifest) {}

StatusOr<std::shared_ptr<const Layout>> Layout::Create(v1::Manifest manifest,
                                                       uint64_t segment_bytes) {
  if (segment_bytes < kMaxChunkBytes || segment_bytes > kMaxSegmentBytes) {
    return Invalid("the segment size {} is not from 1 to 64 MiB", segment_bytes);
  }
  TK_RETURN_IF_ERROR(CheckManifest(manifest));
  return std::shared_ptr<const Layout>(new Layout(std::move(manifest), segment_bytes));
}

StatusOr<std::shared_ptr<const Layout>> Layout::Decode(Bytes object) {
  ByteReader reader(object);
  TK_RETURN_IF_ERROR(TakeSignature(kManifestMagic, reader).status());
  const auto segment_bytes = reader.TakeLittle<uint32_t>();
  v1::Manifest manifest;
  if (!reader.ok() ||
      !manifest.ParseFromArray(reader.rest().data(), static_cast<int>(reader.rest().size()))) {
    return Damaged("it cannot be parsed");
  }
  return Create(std::move(manifest), segment_bytes);
}

std::string Layout::Encode() const {
  std::string object;
  AppendSignature(kManifestMagic, object);
  AppendLittle(static_cast<uint32_t>(segment_bytes), object);
  manifest.AppendToString(&object);
  return object;
}

uint64_t Layout::EncodedSize() const {
  return kSignatureBytes + sizeof(uint32_t) + manifest.ByteSizeLong();
}

uint64_t Layout::MemoryBytes() const {
  // What the tables keep for each blob and shard, and what malloc adds to the manifest's parts.
  constexpr uint64_t kBytesPerItem = 96;
  return manifest.SpaceUsedLong() + kBytesPerItem * (plan.shards().size() + manifest.blobs_size()) +
         plan.segments().size_bytes();
}

uint64_t Layout::MaxStoredBytes() const {
  uint64_t bytes =
      ChargedSize(EncodedSize()) + ChargedSize(CommitRecord::EncodedSize(plan.segments().size()));
  for (const Plan::Segment& segment : plan.segments()) {
    bytes += ChargedSize(segment.bytes + SegmentIndex::EncodedSize(segment.chunk_count));
  }
  return bytes;
}

}  // namespace tensorkeep
