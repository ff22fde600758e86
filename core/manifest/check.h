// The rules that a manifest must obey. All other code may rely on them.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// Takes time linear in the manifest.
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

// The parts of CheckManifest that are useful early: the lengths of the lists, one blob, one path.
Status CheckManifestCounts(const v1::Manifest& manifest);
Status CheckBlob(const v1::Blob& blob);
Status CheckFilePath(std::string_view path);

}  // namespace tensorkeep
