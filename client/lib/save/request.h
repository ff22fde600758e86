// What the requests of Estimate and Begin have in common.
#pragma once

#include <utility>

#include "client/lib/options.h"
#include "core/manifest/splitting.h"
#include "core/wire/stream.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

// Checks the manifest, and applies the options' `store_as` rules to it.
StatusOr<v1::Manifest> ManifestToSave(v1::Manifest manifest, const SaveOptions& options);

v1::Compression CompressionOf(const SaveOptions& options);
StatusOr<v1::Deltas> DeltasOf(const SaveOptions& options);

// Sends `first` with the manifest's first part, and then the other parts.
template <typename Request>
Status SendWithManifest(wire::Stream& stream, Request first, const v1::Manifest& manifest) {
  return SplitManifest(manifest, [&](v1::Manifest& part) {
    first.mutable_manifest()->Swap(&part);
    return stream.Send(std::exchange(first, {}));
  });
}

}  // namespace tensorkeep
