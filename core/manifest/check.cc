#include "core/manifest/check.h"

#include <absl/container/flat_hash_set.h>
#include <absl/numeric/int128.h>
#include <absl/strings/str_split.h>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/manifest/manifest.h"
#include "core/manifest/state.h"
#include "core/manifest/view.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"
#include "core/tensor/tiling.h"

namespace tensorkeep {
namespace {

Status CheckText(std::string_view what, std::string_view text) {
  if (text.size() > kMaxNameBytes) {
    return Invalid("the {} has {} bytes; the limit is {}", what, text.size(), kMaxNameBytes);
  }
  return IsUtf8(text) ? OkStatus() : Invalid("the {} is not UTF-8", what);
}

Status CheckShape(v1::Dtype dtype, DimsView shape) {
  const DtypeInfo* info = FindDtype(dtype);
  if (info == nullptr) return Invalid("unknown dtype {}", static_cast<int>(dtype));
  if (shape.size() > kMaxRank)
    return Invalid("the rank is {}; the limit is {}", shape.size(), kMaxRank);
  const std::optional<uint64_t> elements = CheckedProduct(shape);
  if (!elements ||
      DivideUp(*elements, info->unit_elements) > kMaxCheckpointBytes / info->unit_bytes) {
    return Invalid("the size of shape {} overflows the limit of 64 TiB", FormatShape(shape));
  }
  if (info->kind == DtypeInfo::Kind::kBlock &&
      (shape.empty() || shape.back() % info->unit_elements != 0)) {
    return Invalid("the rows of a {} tensor must be whole blocks of {} values, but the shape is {}",
                   info->name, info->unit_elements, FormatShape(shape));
  }
  return OkStatus();
}

Status CheckDeclaredSize(const v1::Blob& blob) {
  if (InfoOf(blob.dtype()).kind != DtypeInfo::Kind::kBytes) {
    return blob.size() == 0 ? OkStatus() : Invalid("only strings and opaque bytes declare a size");
  }
  if (blob.size() > kMaxCheckpointBytes) return Invalid("the size overflows the limit of 64 TiB");
  if (blob.dtype() == v1::DTYPE_OPAQUE) {
    return blob.shape().empty() ? OkStatus() : Invalid("opaque bytes have a size, not a shape");
  }
  const uint64_t strings = Product(ToDims(blob.shape()));
  if (blob.size() < strings * sizeof(uint64_t) || (strings == 0 && blob.size() != 0)) {
    return Invalid("{} cannot be {}, each behind its 8-byte length", Counted(blob.size(), "byte"),
                   Counted(strings, "string"));
  }
  return OkStatus();
}

Status CheckBlobFields(const v1::Blob& blob) {
  TK_RETURN_IF_ERROR(CheckText("name", blob.name()));
  TK_RETURN_IF_ERROR(CheckText("type name", blob.type_name()));
  TK_RETURN_IF_ERROR(CheckText("device", blob.device()));
  TK_RETURN_IF_ERROR(CheckShape(blob.dtype(), ToDims(blob.shape())));
  TK_RETURN_IF_ERROR(CheckDeclaredSize(blob));
  if (!v1::BlobRole_IsValid(blob.role())) return Invalid("unknown role");
  if (blob.role() == v1::BLOB_ROLE_FRAMING && blob.dtype() != v1::DTYPE_OPAQUE) {
    return Invalid("framing must be opaque bytes");
  }
  if (blob.stored_dtype() != v1::DTYPE_UNSPECIFIED &&
      (blob.dtype() != v1::DTYPE_FLOAT32 || blob.stored_dtype() != v1::DTYPE_BFLOAT16)) {
    return Invalid("only float32 can be stored as another dtype, and only as bfloat16");
  }
  return OkStatus();
}

Status CheckShardsOf(const v1::Blob& blob, std::span<const v1::Shard* const> shards) {
  for (const v1::Shard* shard : shards) {
    if (shard->writer() >= kMaxWriters) {
      return Invalid("a shard names writer {}; the limit is {} writers", shard->writer(),
                     kMaxWriters);
    }
    TK_RETURN_IF_ERROR(UnitsOf(blob, BoxOf(*shard)).status());
  }
  return CheckTiling(AddressableShape(blob), shards.size(),
                     [&](size_t i) { return BoxOf(*shards[i]); });
}

Status CheckView(const v1::Manifest& manifest, const ShardsByBlob& shards, const v1::View& view) {
  TK_RETURN_IF_ERROR(CheckText("name", view.name()));
  const Dims shape = ToDims(view.shape());
  TK_RETURN_IF_ERROR(CheckShape(view.dtype(), shape));
  if (view.blob() >= BlobCount(manifest)) return Invalid("there is no blob {}", view.blob());
  if (!view.strides().empty() && view.strides_size() != view.shape_size()) {
    return Invalid("it has {} strides for {} dimensions", view.strides_size(), view.shape_size());
  }

  const v1::Blob& blob = BlobAt(manifest, view.blob());
  const DtypeInfo& info = InfoOf(view.dtype());
  if (info.kind == DtypeInfo::Kind::kBytes ||
      InfoOf(blob.dtype()).kind == DtypeInfo::Kind::kBytes) {
    return Invalid("strings and opaque bytes cannot have or be views");
  }
  if (IsAlias(view, blob)) return OkStatus();
  if (shards[view.blob()].size() > 1 || info.unit_elements != 1) {
    return Invalid(
        "a view of a sharded blob, or in a packed or quantized dtype, must be a plain alias");
  }
  if (blob.stored_dtype() != v1::DTYPE_UNSPECIFIED && view.dtype() != blob.dtype()) {
    return Invalid("it reinterprets the bits of {}, which is stored narrowed", Describe(blob));
  }
  if (view.conj() && info.kind != DtypeInfo::Kind::kComplex) {
    return Invalid("{} has no conjugate", info.name);
  }
  if (view.neg() && !CanNegate(view.dtype())) return Invalid("{} cannot be negated", info.name);

  if (Product(shape) == 0) return OkStatus();
  const Dims strides = StridesOf(view);
  const uint64_t available = BlobBytes(blob) / info.unit_bytes;
  absl::uint128 last = view.offset();
  for (size_t d = 0; d < shape.size(); ++d) last += absl::uint128(shape[d] - 1) * strides[d];
  if (last >= available) {
    return Invalid("it reaches past the {} of {}", Counted(available, "element"), Describe(blob));
  }
  return OkStatus();
}

Status CheckEntries(const v1::Manifest& manifest) {
  // The total cannot overflow: it is checked after each entry, and no entry exceeds the limit.
  uint64_t total = 0;
  absl::flat_hash_set<std::string_view> names;
  const auto add = [&](const Entry& entry, bool named) {
    if (named && !names.insert(entry.name).second) {
      return Invalid("two blobs are named {}", Quoted(entry.name));
    }
    total += entry.bytes;
    if (total <= kMaxCheckpointBytes) return OkStatus();
    return Invalid("the checkpoint, with its views expanded, exceeds the limit of 64 TiB");
  };
  for (uint32_t i = 0; i < BlobCount(manifest); ++i) {
    TK_RETURN_IF_ERROR(
        add(EntryOf(manifest, i), BlobAt(manifest, i).role() == v1::BLOB_ROLE_UNSPECIFIED));
  }
  for (const v1::View& view : manifest.views()) TK_RETURN_IF_ERROR(add(EntryOf(view), true));
  return OkStatus();
}

Status CheckFile(const v1::File& file) {
  TK_RETURN_IF_ERROR(CheckFilePath(file.path()));
  TK_RETURN_IF_ERROR(CheckText("format", file.format()));
  if (std::cmp_greater(file.uninterpreted_size(), kMaxUninterpreted))
    return Invalid("a file lists more uninterpreted things than the limit of {}",
                   kMaxUninterpreted);
  for (const v1::Uninterpreted& thing : file.uninterpreted()) {
    TK_RETURN_IF_ERROR(CheckText("name", thing.name()));
    TK_RETURN_IF_ERROR(CheckText("description", thing.what()));
  }
  return OkStatus();
}

Status CheckFiles(const v1::Manifest& manifest) {
  absl::flat_hash_set<std::string_view> paths;
  for (const v1::File& file : manifest.files()) {
    TK_RETURN_IF_ERROR(CheckFile(file));
    if (!FitsWithin(file.first_blob(), file.blob_count(), BlobCount(manifest)))
      return Invalid("{} names blobs that do not exist", Quoted(file.path()));
    if (file.directory() && !manifest.folder())
      return Invalid("a manifest with a directory must be a folder");
    if (!paths.insert(file.path()).second)
      return Invalid("two files are named {}", Quoted(file.path()));
  }
  for (const std::string_view path : paths) {
    for (size_t end = path.find('/'); end != std::string_view::npos;
         end = path.find('/', end + 1)) {
      if (paths.contains(path.substr(0, end))) {
        return Invalid("{} lies within {}, which is a file", Quoted(path),
                       Quoted(path.substr(0, end)));
      }
    }
  }
  return OkStatus();
}

Status CheckFileRange(const v1::Manifest& manifest, const v1::FileRange& range) {
  constexpr uint64_t kMaxPrefixBytes = 8;
  if (std::cmp_greater_equal(range.file(), manifest.files_size()) ||
      manifest.files(static_cast<int>(range.file())).directory()) {
    return Invalid("there is no file {}", range.file());
  }
  TK_RETURN_IF_ERROR(CheckByteOrder(range.byte_order()));
  TK_ASSIGN_OR_RETURN(const Region region, Resolve(manifest, SelectionOf(range), range.size()));
  const v1::Packing& packing = range.packing();
  const DtypeInfo& info = InfoOf(region.dtype);
  if (packing.prefix().size() > kMaxPrefixBytes || packing.size() > kMaxCheckpointBytes ||
      (packing.imaginary_first() && info.kind != DtypeInfo::Kind::kComplex) ||
      (range.has_packing() && info.kind == DtypeInfo::Kind::kBlock)) {
    return Invalid("its packing is not possible for {}", info.name);
  }
  return OkStatus();
}

Status CheckFileRanges(const v1::Manifest& manifest) {
  uint64_t total = 0;
  for (const v1::FileRange& range : manifest.file_ranges()) {
    TK_RETURN_IF_ERROR(Annotate(CheckFileRange(manifest, range), "a file range"));
    total += std::max(range.size(), range.packing().size());
    if (total > kMaxCheckpointBytes) return Invalid("the files exceed the limit of 64 TiB");
  }
  return OkStatus();
}

}  // namespace

void ManifestCounts::Add(const v1::Manifest& part) {
  blobs_and_views += part.blobs_size() + part.views_size();
  shards += part.shards_size();
  state_nodes += part.state_size();
  files += part.files_size();
  file_ranges += part.file_ranges_size();
}

Status ManifestCounts::Check() const {
  const auto check = [](const char* what, uint64_t count, uint64_t limit) {
    return count <= limit ? OkStatus()
                          : Invalid("there are more {} than the limit of {}", what, limit);
  };
  TK_RETURN_IF_ERROR(check("blobs and views", blobs_and_views, kMaxBlobsAndViews));
  TK_RETURN_IF_ERROR(check("shards", shards, kMaxShards));
  TK_RETURN_IF_ERROR(check("state nodes", state_nodes, kMaxStateNodes));
  TK_RETURN_IF_ERROR(check("files", files, kMaxBlobsAndViews));
  return check("file ranges", file_ranges, kMaxShards);
}

Status CheckManifestCounts(const v1::Manifest& manifest) {
  ManifestCounts counts;
  counts.Add(manifest);
  return counts.Check();
}

Status CheckBlob(const v1::Blob& blob) {
  const Status status = CheckBlobFields(blob);
  return status.ok() ? status : Annotate(status, Describe(blob));
}

Status CheckFilePath(std::string_view path) {
  TK_RETURN_IF_ERROR(Annotate(CheckText("path", path), Quoted(path)));
  for (const absl::string_view part :
       absl::StrSplit(absl::string_view(path.data(), path.size()), '/')) {
    if (part.empty() || part == "." || part == ".." || part.find('\0') != absl::string_view::npos) {
      return Invalid(R"(the path {} must be relative, without "." or ".." or empty parts)",
                     Quoted(path));
    }
  }
  return OkStatus();
}

Status CheckManifest(const v1::Manifest& manifest) {
  TK_RETURN_IF_ERROR(CheckManifestCounts(manifest));
  for (const v1::Blob& blob : manifest.blobs()) TK_RETURN_IF_ERROR(CheckBlob(blob));

  for (const v1::Shard& shard : manifest.shards()) {
    if (shard.blob() >= BlobCount(manifest)) {
      return Invalid("a shard names blob {}, which does not exist", shard.blob());
    }
  }
  const ShardsByBlob shards(manifest);
  for (uint32_t i = 0; i < BlobCount(manifest); ++i) {
    if (shards[i].empty()) continue;
    const Status status = CheckShardsOf(BlobAt(manifest, i), shards[i]);
    if (!status.ok()) return Annotate(status, Describe(BlobAt(manifest, i)));
  }
  for (const v1::View& view : manifest.views()) {
    const Status status = CheckView(manifest, shards, view);
    if (!status.ok()) return Annotate(status, "view " + Quoted(view.name()));
  }

  TK_RETURN_IF_ERROR(CheckEntries(manifest));
  TK_RETURN_IF_ERROR(CheckStateTree(manifest));
  TK_RETURN_IF_ERROR(CheckFiles(manifest));
  return CheckFileRanges(manifest);
}

}  // namespace tensorkeep
