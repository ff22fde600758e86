// The fuzz targets, which both libFuzzer and an ordinary test program run.
#pragma once

#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace tensorkeep::fuzz {

struct Target {
  std::string_view name;
  // OK if the input was accepted, a Finding if a promise was broken, and otherwise the refusal.
  Status (*run)(std::string_view input);
  // Inputs that are accepted.
  std::vector<std::string> (*seeds)();
  // The extensions of the files in $TENSORKEEP_CORPUS that join the seeds.
  std::vector<std::string_view> extensions = {};
  // Null where changing bytes does well enough. False leaves the input to be changed that way.
  bool (*mutate)(std::string& input, std::mt19937_64& random) = nullptr;
};

std::span<const Target> AllTargets();

// Not all of those from the corpus are accepted.
std::vector<std::string> SeedsWithCorpus(const Target& target);

inline Status Finding(std::string_view promise) {
  return Error(StatusCode::kInternal, "it is not so that {}", promise);
}
inline bool IsFinding(const Status& status) { return absl::IsInternal(status); }

Status FuzzPickle(std::string_view input);
// The first byte says how the rest is cut into pieces.
Status FuzzFraming(std::string_view input);
// The first byte says what the rest is: an index, a commit record without its checksum, or a size
// and then planes or a delta.
Status FuzzSegment(std::string_view input);

Status FuzzManifest(std::string_view input);
std::vector<std::string> ManifestSeeds();
bool MutateManifest(std::string& input, std::mt19937_64& random);

}  // namespace tensorkeep::fuzz
