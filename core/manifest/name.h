// The names of checkpoints: [PROJECT/]RUN[@VERSION].
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace tensorkeep {

inline constexpr std::string_view kDefaultProject = "default";

struct Name {
  enum class Version : uint8_t { kNone, kStep, kTag, kId, kLatest, kHealthy };

  std::string project;
  std::string run;
  Version version = Version::kNone;
  uint64_t step = 0;
  std::string tag;
  std::string id;

  // Returns "PROJECT/RUN".
  std::string RunName() const;
  std::string ToString() const;
};

StatusOr<Name> ParseName(std::string_view text);
// Like ParseName, but refuses a version.
StatusOr<Name> ParseRunName(std::string_view text);

// Both ends are included.
struct StepRange {
  uint64_t first;
  uint64_t last;
};

// Parses FIRST..LAST, of which one end may be left out. Returns nullopt for any other text.
std::optional<StepRange> ParseStepRange(std::string_view text);

// Returns "PROJECT/RUN@id:ID", a name that always refers to the same checkpoint. `name` is
// PROJECT/RUN, with or without a version.
std::string NameById(std::string_view name, std::string_view id);

Status CheckProject(std::string_view project);
Status CheckTag(std::string_view tag);
// Checks a name that may hold any printable text, such as a metric's. `what` names it in the error.
Status CheckLabel(std::string_view what, std::string_view label);

}  // namespace tensorkeep
