#include "server/checkpoints/load/differences.h"

#include "core/base/limits.h"
#include "core/format/delta.h"
#include "core/format/field_hasher.h"
#include "core/format/objects.h"
#include "core/manifest/manifest.h"
#include "core/manifest/parts.h"
#include "core/tensor/byte_order.h"
#include "server/checkpoints/stored/blob_matcher.h"
#include "server/checkpoints/stored/region_reader.h"

namespace tensorkeep::server {

namespace {

// One slice of the checkpoint, compared with the same slice of the base.
struct SliceComparison {
  uint64_t MemoryBytes() const { return sizeof(*this) + delta.size(); }

  Hash checksum;
  // Absent if the base has no such slice, or if that cannot be read.
  std::optional<Hash> base_checksum;
  // Empty if it would be too large.
  std::string delta;
};

// One of the two checkpoints, from which slices are read little-endian.
class ComparedVersion {
 public:
  ComparedVersion(StoredCheckpoint stored, std::shared_ptr<const Layout> layout)
      : stored_(std::move(stored)), layout_(std::move(layout)), reader_(stored_, *layout_) {}

  StoredCheckpoint& stored() { return stored_; }
  const v1::Manifest& manifest() const { return layout_->manifest; }

  // Returns the region's checksum if an index has it, as it does for a whole chunk.
  StatusOr<std::optional<Hash>> FindChecksum(const Region& region) {
    if (region.count == 0 || region.dtype != EncodingOf(region).dtype) return std::nullopt;
    TK_ASSIGN_OR_RETURN(const auto leading, reader_.FindLeadingRun(region));
    const bool is_chunk =
        leading && leading->size == leading->chunk.size && leading->size == region.bytes();
    return is_chunk ? std::optional(leading->chunk.checksum) : std::nullopt;
  }

  // Announces a Read, so that a remote store fetches it meanwhile, through its cache.
  Status Expect(const Region& region) { return reader_.Expect(region); }

  // Returns the bytes, which are valid until the next call, and their checksum.
  StatusOr<std::pair<Bytes, Hash>> Read(const Region& region) {
    const MutableBytes bytes = buffer_.bytes().first(region.bytes());
    const auto read = [this](const Region& held, MutableBytes into) {
      return reader_.Read(held, into);
    };
    TK_RETURN_IF_ERROR(ReadAndConvert(read, EncodingOf(region), region, kCanonicalOrder, bytes));
    const std::optional<Hash> known = reader_.TakeChecksumOf(bytes);
    const bool is_known = known && region.dtype == EncodingOf(region).dtype;
    return std::pair<Bytes, Hash>(bytes, is_known ? *known : HashOf(bytes));
  }

 private:
  Encoding EncodingOf(const Region& region) const {
    return {StoredDtype(BlobAt(manifest(), region.blob)), kCanonicalOrder};
  }

  StoredCheckpoint stored_;
  const std::shared_ptr<const Layout> layout_;
  RegionReader reader_;
  const PooledBuffer buffer_{kMaxChunkBytes};
};

// The reader can do without a base that is damaged or gone.
Status UnlessBaseIsLost(const Status& status) {
  return absl::IsDataLoss(status) || absl::IsNotFound(status) ? OkStatus() : status;
}

class DifferenceFinder {
 public:
  DifferenceFinder(Store& store, ComparedVersion& target) : store_(store), target_(target) {}

  Status UseBase(const std::string& id) {
    StatusOr<StoredCheckpoint> base = StoredCheckpoint::Find(store_, id);
    // The caller's rights cover only the checkpoint's project.
    if (!base.ok() || base->row().project != target_.stored().row().project)
      return UnlessBaseIsLost(base.status());
    const StatusOr<std::shared_ptr<const Layout>> layout = base->GetLayout();
    if (!layout.ok()) return UnlessBaseIsLost(layout.status());
    base->ShareReaderOf(target_.stored());
    base_ = std::make_unique<ComparedVersion>(*std::move(base), *layout);
    matcher_ = std::make_unique<BlobMatcher>(store_, id, base_->manifest());
    base_id_ = id;
    return OkStatus();
  }

  // `held` is the checksum of what the caller has in the slice's place.
  Status Find(const v1::Slice& slice, const Region& region, const Hash& held,
              v1::Difference& difference) {
    TK_ASSIGN_OR_RETURN(std::optional<Hash> checksum, target_.FindChecksum(region));
    if (checksum != held && (base_ || !checksum)) {
      TK_ASSIGN_OR_RETURN(const auto compared,
                          store_.cache().Get<SliceComparison>(
                              KeyOf(region), [&] { return Compare(slice, region); }));
      checksum = compared->checksum;
      if (checksum != held && compared->base_checksum == held) {
        difference.set_kind(compared->delta.empty() ? v1::Difference::KIND_TOO_LARGE
                                                    : v1::Difference::KIND_DELTA);
        difference.set_delta(compared->delta);
        difference.set_checksum(compared->checksum.Encode());
      }
    }
    if (checksum == held) difference.set_kind(v1::Difference::KIND_NONE);
    return OkStatus();
  }

 private:
  std::string KeyOf(const Region& region) {
    FieldHasher hasher;
    hasher.Text(target_.stored().row().id).Text(base_id_);
    hasher.Numbers(region.units.offset).Numbers(region.units.shape);
    hasher.Number(region.blob).Number(region.dtype).Number(region.first).Number(region.count);
    return "difference " + hasher.Finish().Hex();
  }

  StatusOr<std::optional<Region>> SameRegionOfBase(const v1::Slice& slice, const Region& region) {
    if (!base_) return std::nullopt;
    TK_ASSIGN_OR_RETURN(const auto blob, matcher_->Find(target_.manifest(), region.blob));
    if (!blob) return std::nullopt;
    Selection from = SelectionOf(slice);
    from.blob = *blob;
    from.dtype = region.dtype;
    const StatusOr<Region> older = Resolve(base_->manifest(), from, region.bytes());
    return older.ok() ? std::optional(*older) : std::nullopt;
  }

  StatusOr<std::shared_ptr<const SliceComparison>> Compare(const v1::Slice& slice,
                                                           const Region& region) {
    ++store_.conversions().compared_slices;
    auto compared = std::make_shared<SliceComparison>();
    TK_ASSIGN_OR_RETURN(const std::optional<Region> older, SameRegionOfBase(slice, region));
    TK_RETURN_IF_ERROR(target_.Expect(region));
    // Read reports whatever is wrong with the base.
    if (older) base_->Expect(*older).IgnoreError();
    TK_ASSIGN_OR_RETURN(const auto after, target_.Read(region));
    compared->checksum = after.second;
    if (!older) return compared;

    const StatusOr<std::pair<Bytes, Hash>> before = base_->Read(*older);
    TK_RETURN_IF_ERROR(UnlessBaseIsLost(base_->stored().Report(before.status())));
    if (!before.ok()) return compared;

    compared->base_checksum = before->second;
    const MutableBytes room = delta_.bytes().first(region.bytes() / 2);
    const auto size = encoder_.Encode(region.dtype, before->first, after.first, room);
    compared->delta = AsText(room.first(size.value_or(0)));
    return compared;
  }

  Store& store_;
  ComparedVersion& target_;
  // All three are empty without a base.
  std::string base_id_;
  std::unique_ptr<ComparedVersion> base_;
  std::unique_ptr<BlobMatcher> matcher_;
  DeltaEncoder encoder_;
  const PooledBuffer delta_{kMaxChunkBytes};
};

}  // namespace

Status ReadDifferences(Store& store, const v1::ReadDifferencesRequest& request,
                       Reply<v1::ReadDifferencesResponse> reply) {
  if (request.checksums().size() != request.slices_size() * Hash::kSize)
    return Invalid("each slice needs one checksum of 16 bytes");
  if (!request.base_id().empty() && !Hash::FromHex(request.base_id()))
    return Invalid("the base's id is not 32 hex digits");
  TK_ASSIGN_OR_RETURN(StoredCheckpoint checkpoint,
                      StoredCheckpoint::Find(store, request.checkpoint_id()));
  checkpoint.UseChunkCache();
  TK_ASSIGN_OR_RETURN(const auto layout, checkpoint.GetLayout());
  ComparedVersion target(std::move(checkpoint), layout);
  DifferenceFinder finder(store, target);
  if (!request.base_id().empty()) TK_RETURN_IF_ERROR(finder.UseBase(request.base_id()));

  Pager pager(reply);
  ByteReader checksums(AsBytes(request.checksums()));
  for (const v1::Slice& slice : request.slices()) {
    TK_ASSIGN_OR_RETURN(const Region region, Resolve(layout->manifest, slice));
    if (region.bytes() > kMaxChunkBytes)
      return Invalid("a slice of {} bytes exceeds the limit of 1 MiB", region.bytes());
    v1::Difference& difference = *pager.page().add_differences();
    const Status found = finder.Find(slice, region, TakeHash(checksums), difference);
    if (!found.ok())
      return target.stored().Report(
          Annotate(found, Describe(BlobAt(layout->manifest, region.blob))));
    TK_RETURN_IF_ERROR(pager.Added(difference));
  }
  return pager.Send();
}

}  // namespace tensorkeep::server
