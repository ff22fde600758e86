#include "core/manifest/name.h"

#include <algorithm>

#include <absl/strings/ascii.h>

#include "core/base/hash.h"
#include "core/base/limits.h"
#include "core/base/quantity.h"
#include "core/base/text.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kIdPrefix = "id:";

Status CheckWord(std::string_view what, std::string_view word) {
  if (word.empty()) return Invalid("the {} is empty; a name is [PROJECT/]RUN[@VERSION]", what);
  if (word.size() > kMaxWordBytes) {
    return Invalid("the {} has {} bytes; the limit is {}", what, word.size(), kMaxWordBytes);
  }
  const bool plain = std::ranges::all_of(
      word, [](char c) { return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-'; });
  if (!plain || word[0] == '.') {
    return Invalid("the {} {} may hold only letters, digits, '.', '_' and '-', and no leading dot",
                   what, Quoted(word));
  }
  return OkStatus();
}

// Accepts negative numbers too, since people type "-1" for the last step.
bool LooksLikeStep(std::string_view word) {
  if (word.starts_with('-')) word.remove_prefix(1);
  return !word.empty() && std::ranges::all_of(word, [](char c) { return absl::ascii_isdigit(c); });
}

Status ParseVersion(std::string_view text, Name& name) {
  if (text == "latest") {
    name.version = Name::Version::kLatest;
  } else if (text == "healthy") {
    name.version = Name::Version::kHealthy;
  } else if (text.starts_with(kIdPrefix)) {
    name.version = Name::Version::kId;
    name.id = absl::AsciiStrToLower(std::string(text.substr(kIdPrefix.size())));
    if (!Hash::FromHex(name.id)) return Invalid("the id {} is not 32 hex digits", Quoted(name.id));
  } else if (LooksLikeStep(text)) {
    const std::optional<uint64_t> step = ParseUnsigned(text);
    if (!step) return Invalid("the step {} is not between 0 and 2^63 - 1", Quoted(text));
    name.version = Name::Version::kStep;
    name.step = *step;
  } else {
    TK_RETURN_IF_ERROR(CheckWord("version", text));
    name.version = Name::Version::kTag;
    name.tag = text;
  }
  return OkStatus();
}

}  // namespace

std::string Name::RunName() const { return project + "/" + run; }

std::string Name::ToString() const {
  switch (version) {
    case Version::kStep:
      return fmt::format("{}@{}", RunName(), step);
    case Version::kTag:
      return RunName() + "@" + tag;
    case Version::kId:
      return NameById(RunName(), id);
    case Version::kLatest:
      return RunName() + "@latest";
    case Version::kHealthy:
      return RunName() + "@healthy";
    case Version::kNone:
      break;
  }
  return RunName();
}

StatusOr<Name> ParseName(std::string_view text) {
  Name name{.project = std::string(kDefaultProject)};
  if (const size_t at = text.find('@'); at != std::string_view::npos) {
    TK_RETURN_IF_ERROR(ParseVersion(text.substr(at + 1), name));
    text = text.substr(0, at);
  }
  if (const size_t slash = text.find('/'); slash != std::string_view::npos) {
    name.project = text.substr(0, slash);
    text.remove_prefix(slash + 1);
  }
  name.run = text;
  TK_RETURN_IF_ERROR(CheckProject(name.project));
  TK_RETURN_IF_ERROR(CheckWord("run", name.run));
  return name;
}

StatusOr<Name> ParseRunName(std::string_view text) {
  TK_ASSIGN_OR_RETURN(Name name, ParseName(text));
  if (name.version == Name::Version::kNone) return name;
  return Invalid("{} names a checkpoint; name its run, {}", name.ToString(), name.RunName());
}

std::optional<StepRange> ParseStepRange(std::string_view text) {
  const size_t dots = text.find("..");
  if (dots == std::string_view::npos || text == "..") return std::nullopt;
  const auto parse = [](std::string_view end, uint64_t absent) {
    return end.empty() ? std::optional(absent) : ParseUnsigned(end);
  };
  const std::optional<uint64_t> first = parse(text.substr(0, dots), 0);
  const std::optional<uint64_t> last = parse(text.substr(dots + 2), INT64_MAX);
  return first && last ? std::optional(StepRange{*first, *last}) : std::nullopt;
}

std::string NameById(std::string_view name, std::string_view id) {
  return fmt::format("{}@{}{}", name.substr(0, name.find('@')), kIdPrefix, id);
}

Status CheckProject(std::string_view project) { return CheckWord("project", project); }

Status CheckTag(std::string_view tag) {
  TK_RETURN_IF_ERROR(CheckWord("tag", tag));
  if (LooksLikeStep(tag) || tag == "latest" || tag == "healthy") {
    return Invalid(R"(a tag cannot be a number, "latest" or "healthy", as {} is)", Quoted(tag));
  }
  return OkStatus();
}

Status CheckLabel(std::string_view what, std::string_view label) {
  if (!label.empty() && label.size() <= kMaxWordBytes && Printable(label) == label)
    return OkStatus();
  return Invalid("the {} {} must be 1 to {} bytes, without control characters", what, Quoted(label),
                 kMaxWordBytes);
}

}  // namespace tensorkeep
