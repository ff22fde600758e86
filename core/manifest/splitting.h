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

// Calls `send` at least once, with parts that each fit in a message. `send` may move from the part.
Status SplitManifest(const v1::Manifest& manifest, absl::FunctionRef<Status(v1::Manifest&)> send);

// Joins the parts of a manifest. Add fails as soon as the parts exceed a limit.
class ManifestJoiner {
 public:
  Status Add(const v1::Manifest& part);

  // Returns the joined manifest. The caller must still run CheckManifest on it.
  v1::Manifest Take();

 private:
  // The parts are kept serialized, which takes a tenth of the memory, until all have arrived within
  // the limits.
  std::vector<std::string> parts_;
  ManifestCounts counts_;
  uint64_t bytes_ = 0;
};

}  // namespace tensorkeep
