// The rules that a manifest must obey. All other code may rely on them.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// Returns an error if the manifest breaks a rule. Takes time linear in the manifest's size.
Status CheckManifest(const v1::Manifest& manifest);

// The lengths of a manifest's lists.
struct ManifestCounts {
  void Add(const v1::Manifest& part);
  Status Check() const;

  uint64_t blobs_and_views = 0;
  uint64_t shards = 0;
  uint64_t state_nodes = 0;
  uint64_t files = 0;
  uint64_t file_ranges = 0;
};

// Parts of CheckManifest, for callers that check a manifest while they build or receive it.
Status CheckManifestCounts(const v1::Manifest& manifest);
Status CheckBlob(const v1::Blob& blob);
Status CheckFilePath(std::string_view path);

}  // namespace tensorkeep
