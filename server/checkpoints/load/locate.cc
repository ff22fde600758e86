#include "server/checkpoints/load/locate.h"

#include "core/format/extents.h"
#include "core/format/objects.h"
#include "core/manifest/manifest.h"
#include "server/checkpoints/stored/stored_checkpoint.h"

namespace tensorkeep::server {

namespace {

// Describing a run takes about 10 bytes, so Read is cheaper for a slice of many shorter ones.
constexpr uint32_t kShortRunBytes = 256;
constexpr int kMostShortRuns = 64;
// This keeps an extent far below the size limit of a message.
constexpr int kMostNumbersInExtent = 3 * 4096;

// Maps one slice after another to extents, and sends those in pages.
class SliceLocator {
 public:
  SliceLocator(StoredCheckpoint& checkpoint, const Layout& layout, ObjectStore& objects,
               const Path& folder, Reply<v1::LocateResponse> reply)
      : checkpoint_(checkpoint), layout_(layout), objects_(objects), pager_(reply) {
    pager_.page().set_folder(folder.string());
  }

  Status Add(uint32_t slice, const Region& region) {
    bool declined = region.dtype != StoredDtype(BlobAt(layout_.manifest, region.blob));
    if (!declined) {
      const auto index_of = [&](uint32_t segment) { return checkpoint_.IndexOf(segment); };
      int short_runs = 0;
      const Status mapped = ForEachExtent(layout_, index_of, region, [&](const ExtentRun& run) {
        short_runs += run.size < kShortRunBytes && !run.is_whole_chunk() ? 1 : 0;
        declined = short_runs > kMostShortRuns;
        return declined ? Error(StatusCode::kCancelled, "declined") : AddRun(slice, run);
      });
      if (!declined) TK_RETURN_IF_ERROR(mapped);
      TK_RETURN_IF_ERROR(EndExtent());
    }
    if (declined) pager_.page().add_declined(slice);
    return OkStatus();
  }

  Status Finish() { return pager_.Send(); }

 private:
  Status AddRun(uint32_t slice, const ExtentRun& run) {
    if (extent_ == nullptr || chunk_ != run.chunk || extent_->runs_size() == kMostNumbersInExtent) {
      TK_RETURN_IF_ERROR(EndExtent());
      chunk_ = run.chunk;
      extent_ = pager_.page().add_extents();
      extent_->set_slice(slice);
      DescribeExtent(run.extent, *extent_);
      if (run.extent.link) DescribeExtent(run.extent.link->base, *extent_->mutable_base());
    }
    for (const uint64_t number : {uint64_t{run.offset}, uint64_t{run.size}, run.position})
      extent_->add_runs(number);
    return OkStatus();
  }

  void DescribeExtent(const ChunkEntry& chunk, v1::Extent& extent) {
    extent.set_segment(chunk.holder.Encode());
    extent.set_offset(chunk.offset);
    extent.set_stored_size(chunk.stored_size);
    extent.set_codec(static_cast<uint32_t>(chunk.codec));
    extent.set_size(chunk.size);
    extent.set_checksum(chunk.checksum.Encode());
    extent.set_bypass_cache(NoteRead(chunk) == CacheUse::kBypass);
  }

  CacheUse NoteRead(const ChunkEntry& chunk) {
    if (std::exchange(holder_, chunk.holder) != chunk.holder)
      holder_name_ = ObjectName(chunk.holder, kSegmentKind);
    return objects_.NoteRead(holder_name_, chunk.offset);
  }

  Status EndExtent() {
    return extent_ == nullptr ? OkStatus() : pager_.Added(*std::exchange(extent_, nullptr));
  }

  StoredCheckpoint& checkpoint_;
  const Layout& layout_;
  ObjectStore& objects_;
  Pager<v1::LocateResponse> pager_;
  // The segment of the last extent, and its name.
  std::optional<Hash> holder_;
  std::string holder_name_;
  // The last extent of the page while it takes more runs, and the number of its chunk.
  v1::Extent* extent_ = nullptr;
  uint64_t chunk_ = 0;
};

}  // namespace

Status Locate(Store& store, const v1::LocateRequest& request, Reply<v1::LocateResponse> reply) {
  const std::optional<Path> folder = store.objects().SharedFolder();
  if (!folder)
    return Error(StatusCode::kFailedPrecondition, "this server offers no local reads; use Read");
  TK_ASSIGN_OR_RETURN(StoredCheckpoint checkpoint,
                      StoredCheckpoint::Find(store, request.checkpoint_id()));
  TK_ASSIGN_OR_RETURN(const auto layout, checkpoint.GetLayout());

  SliceLocator locator(checkpoint, *layout, store.objects(), *folder, reply);
  for (uint32_t index = 0; const v1::Slice& slice : request.slices()) {
    TK_ASSIGN_OR_RETURN(const Region region, Resolve(layout->manifest, slice));
    TK_RETURN_IF_ERROR(checkpoint.Report(locator.Add(index++, region)));
  }
  return locator.Finish();
}

}  // namespace tensorkeep::server
