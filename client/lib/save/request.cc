#include "client/lib/save/request.h"

#include "core/base/text.h"
#include "core/manifest/check.h"
#include "core/manifest/manifest.h"
#include "core/tensor/byte_order.h"

namespace tensorkeep {
namespace {

// A tensor that differs by rank is named rankN:NAME, and matches the patterns that NAME matches.
bool Matches(const std::string& glob, std::string_view name) {
  return MatchesGlob(glob, name) ||
         (MatchesGlob("rank*:*", name) && MatchesGlob(glob, name.substr(name.find(':') + 1)));
}

Status ApplyStoreAs(const SaveOptions::StoreAs& rule, v1::Manifest& manifest) {
  if (rule.dtype != v1::DTYPE_BFLOAT16) return Invalid("tensors can be stored as bfloat16 only");
  bool matched = false;
  // A view's name stands for the blob that it shows.
  for (const Entry& entry : ListEntries(manifest)) {
    v1::Blob& blob = *manifest.mutable_blobs(static_cast<int>(entry.blob));
    if (blob.dtype() != v1::DTYPE_FLOAT32 || !Matches(rule.glob, entry.name)) continue;
    // Narrowing a single value saves almost nothing, and it may be a count, such as an optimizer's
    // step.
    if (Product(ToDims(blob.shape())) > 1) blob.set_stored_dtype(rule.dtype);
    matched = true;
  }
  return matched ? OkStatus()
                 : Invalid("no float32 tensor matches {}, so none can be stored as bfloat16",
                           Quoted(rule.glob));
}

}  // namespace

StatusOr<v1::Manifest> ManifestToSave(v1::Manifest manifest, const SaveOptions& options) {
  if (manifest.writer_byte_order() == v1::BYTE_ORDER_UNSPECIFIED)
    manifest.set_writer_byte_order(kNativeOrder);
  TK_RETURN_IF_ERROR(CheckManifest(manifest));
  for (const SaveOptions::StoreAs& rule : options.store_as)
    TK_RETURN_IF_ERROR(ApplyStoreAs(rule, manifest));
  return manifest;
}

StatusOr<v1::Deltas> DeltasOf(const SaveOptions& options) {
  if (options.delta == true && !options.reuse)
    return Invalid("deltas need a base, so reuse cannot be turned off with them");
  if (options.delta == false || !options.reuse) return v1::DELTAS_OFF;
  return options.delta ? v1::DELTAS_ON : v1::DELTAS_UNSPECIFIED;
}

v1::Compression CompressionOf(const SaveOptions& options) {
  if (!options.compress) return v1::COMPRESSION_UNSPECIFIED;
  return *options.compress ? v1::COMPRESSION_ON : v1::COMPRESSION_OFF;
}

}  // namespace tensorkeep
