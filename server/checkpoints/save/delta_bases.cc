#include "server/checkpoints/save/delta_bases.h"

#include <algorithm>

#include "core/manifest/manifest.h"
#include "server/checkpoints/stored/blob_matcher.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {

namespace {

// A delta of a smaller chunk could not pay for its link in the index.
constexpr uint32_t kLeastDeltaChunkBytes = 256;

// Returns the shard of the older blob that is cut into the same chunks, or null.
const Plan::Shard* FindSameShard(const Layout& older, uint32_t older_blob, const Layout& layout,
                                 const Plan::Shard& shard) {
  const v1::Blob& before = BlobAt(older.manifest, older_blob);
  const v1::Blob& blob = BlobAt(layout.manifest, shard.blob);
  if (StoredDtype(before) != StoredDtype(blob)) return nullptr;
  // A PyTorch file keeps a tensor in a flat storage, so whole tensors need not have one shape.
  const Box units = *UnitsOf(blob, layout.plan.BoxOf(shard));
  const bool is_whole = units == UnitsOf(blob);
  if (!is_whole && AddressableShape(before) != AddressableShape(blob)) return nullptr;
  const Box wanted = is_whole ? UnitsOf(before) : units;
  for (const Parts::Part& part : older.lookup.Find(older_blob, wanted)) {
    const Plan::Shard& found = older.plan.shards()[part.id];
    if (part.units == wanted && found.chunks.bytes == shard.chunks.bytes) return &found;
  }
  return nullptr;
}

// Visits each of the shards' chunks that has a counterpart, with that counterpart.
Status ForEachCounterpart(Store& store, StoredCheckpoint& base, const Layout& layout,
                          std::span<const Plan::Shard> shards,
                          absl::FunctionRef<void(uint64_t number, const ChunkEntry&)> visit) {
  const StatusOr<std::shared_ptr<const Layout>> older = base.GetLayout();
  if (!older.ok()) return absl::IsDataLoss(older.status()) ? OkStatus() : older.status();
  BlobMatcher matcher(store, base.row().id, (*older)->manifest);
  if (shards.size() == layout.plan.shards().size()) TK_RETURN_IF_ERROR(base.LoadAllRows());
  std::set<uint32_t> damaged_segments;
  for (const Plan::Shard& shard : shards) {
    TK_ASSIGN_OR_RETURN(const auto blob, matcher.Find(layout.manifest, shard.blob));
    const Plan::Shard* same = blob ? FindSameShard(**older, *blob, layout, shard) : nullptr;
    for (uint64_t chunk = 0; same != nullptr && chunk < shard.chunks.count(); ++chunk) {
      const auto [segment, position] = (*older)->plan.Locate({same, chunk});
      if (damaged_segments.contains(segment)) continue;
      const StatusOr<const SegmentIndex*> index = base.IndexOf(segment);
      if (const Status read = base.Report(index.status()); absl::IsDataLoss(read)) {
        damaged_segments.insert(segment);
      } else if (!read.ok()) {
        return read;
      } else if (position < (*index)->chunks.size() &&
                 (*index)->chunks[position].size == shard.chunks.SizeOf(chunk)) {
        visit(shard.first_chunk + chunk, (*index)->chunks[position]);
      }
    }
  }
  return OkStatus();
}

bool IsNewBaseCheaper(const ChunkEntry& last) {
  return last.link && last.stored_size > last.link->total_bytes / (last.link->delta_count + 1ULL);
}

}  // namespace

StatusOr<std::set<Hash>> ChooseHolders(ObjectStore& objects,
                                       const std::map<Hash, uint64_t>& used_bytes,
                                       uint64_t plain_bytes) {
  constexpr double kLeastUse = 1.0 / 16;
  struct Holder {
    Hash id;
    uint64_t bytes;
    double use;
  };
  std::vector<Holder> holders;
  for (const auto& [id, used] : used_bytes) {
    const StatusOr<uint64_t> size = SizeOfObject(objects, ObjectName(id, kSegmentKind));
    if (absl::IsDataLoss(size.status())) continue;
    TK_RETURN_IF_ERROR(size.status());
    const uint64_t bytes = ChargedSize(*size);
    holders.push_back({id, bytes, static_cast<double>(used) / static_cast<double>(bytes)});
  }
  std::ranges::stable_sort(holders, std::greater(), &Holder::use);
  std::set<Hash> chosen;
  for (uint64_t left = 2 * plain_bytes; const Holder& holder : holders) {
    if (holder.use < kLeastUse || holder.bytes > left) continue;
    left -= holder.bytes;
    chosen.insert(holder.id);
  }
  return chosen;
}

StatusOr<std::shared_ptr<const DeltaBases>> DeltaBases::Choose(Store& store, StoredCheckpoint& base,
                                                               const Layout& layout,
                                                               uint32_t writer) {
  auto bases = std::make_shared<DeltaBases>();
  const std::span<const Plan::Shard> shards = layout.plan.ShardsOf(writer);
  std::map<Hash, uint64_t> used_bytes;
  TK_RETURN_IF_ERROR(
      ForEachCounterpart(store, base, layout, shards, [&](uint64_t number, const ChunkEntry& last) {
        if (last.size < kLeastDeltaChunkBytes || IsNewBaseCheaper(last)) return;
        used_bytes[BaseOrSelf(last).holder] += last.size;
        bases->candidates_[number] =
            last.link ? Candidate{*last.link, last.stored_size}
                      : Candidate{{.base = last, .total_bytes = last.stored_size}, 0};
      }));
  uint64_t plain_bytes = 0;
  for (const Plan::Shard& shard : shards) plain_bytes += shard.chunks.bytes;
  TK_ASSIGN_OR_RETURN(bases->holders_, ChooseHolders(store.objects(), used_bytes, plain_bytes));
  return bases;
}

const DeltaBases::Candidate* DeltaBases::Find(const Plan::Chunk& chunk) const {
  const auto found = candidates_.find(chunk.shard->first_chunk + chunk.in_shard);
  return found != candidates_.end() && holders_.contains(found->second.link.base.holder)
             ? &found->second
             : nullptr;
}

uint64_t DeltaBases::MemoryBytes() const {
  constexpr uint64_t kBytesPerHolder = 64;
  return candidates_.capacity() * (sizeof(uint64_t) + sizeof(Candidate)) +
         holders_.size() * kBytesPerHolder;
}

}  // namespace tensorkeep::server
