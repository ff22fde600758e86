// A manifest of any size as a stream of messages.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/base/status.h"
#include "core/manifest/check.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// Calls `send` at least once, with parts that each fit a message. `send` may take the part's
// contents.
Status SplitManifest(const v1::Manifest& manifest, absl::FunctionRef<Status(v1::Manifest&)> send);

// Joins parts, and refuses as soon as they pass a limit.
class ManifestJoiner {
 public:
  Status Add(const v1::Manifest& part);

  // The result has not been checked.
  v1::Manifest Take();

 private:
  // Serialized, which takes a tenth of the memory, in case a later part passes a limit.
  std::vector<std::string> parts_;
  ManifestCounts counts_;
  uint64_t bytes_ = 0;
};

}  // namespace tensorkeep
