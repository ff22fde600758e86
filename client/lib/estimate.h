// What Client::Estimate and Client::Begin send.
#pragma once

#include <string>

#include "client/lib/connection.h"
#include "core/manifest_parts.h"
#include "core/source.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

// The checked manifest of a save with these options.
StatusOr<v1::Manifest> ManifestToSave(v1::Manifest manifest, const SaveOptions& options);

v1::Compression CompressionOf(const SaveOptions& options);

// Sends `first` with the manifest's first part, and then the other parts.
template <typename Request>
Status SendWithManifest(wire::Stream& stream, Request first, const v1::Manifest& manifest) {
  return SplitManifest(manifest, [&](v1::Manifest& part) {
    first.mutable_manifest()->Swap(&part);
    return stream.Send(std::exchange(first, {}));
  });
}

// With a source, reads it where that makes the expected sizes better.
StatusOr<v1::EstimateResponse> EstimateSave(Connection& connection, const std::string& name,
                                            const v1::Manifest& described, const Source* source,
                                            const SaveOptions& options);

}  // namespace tensorkeep
