#include "client/cli/near_names.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/ascii.h>

#include "client/cli/table.h"
#include "core/base/limits.h"
#include "core/manifest/name.h"

namespace tensorkeep::cli {
namespace {

// Returns the Levenshtein distance, ignoring case.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced =
          diagonal + (absl::ascii_tolower(letter) == absl::ascii_tolower(b[i - 1]) ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// Also compares with the run alone, since people often leave out the project.
size_t DistanceTo(std::string_view typed, std::string_view name) {
  const std::string_view run = name.substr(name.find('/') + 1);
  const bool may_be_bare_run = !run.empty() && typed.find('/') == std::string_view::npos;
  return std::min(EditDistance(typed, name), may_be_bare_run ? EditDistance(typed, run) : SIZE_MAX);
}

}  // namespace

std::string NearestName(std::string_view typed, std::span<const std::string> known) {
  typed = typed.substr(0, kMaxNameBytes);
  std::pair<size_t, std::string> nearest = {SIZE_MAX, ""};
  for (const std::string& name : known)
    nearest = std::min(nearest, {DistanceTo(typed, name), name});
  return nearest.second;
}

std::string LikelyWord(std::string_view typed, std::span<const std::string> known) {
  // What other programs call our commands.
  constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
      {"list", "ls"},       {"delete", "rm"},   {"del", "rm"},    {"remove", "rm"},
      {"copy", "cp"},       {"upload", "push"}, {"put", "push"},  {"save", "push"},
      {"download", "pull"}, {"get", "pull"},    {"load", "pull"}, {"info", "show"},
      {"inspect", "show"},  {"df", "du"},       {"usage", "du"},  {"restore", "undelete"},
      {"check", "verify"}};
  for (const auto& [synonym, ours] : kSynonyms) {
    if (typed == synonym && std::ranges::count(known, ours) > 0) return std::string(ours);
  }
  typed = typed.substr(0, kMaxNameBytes);
  std::pair<size_t, std::string> nearest = {typed.size() > 3 ? 3 : 2, ""};
  for (const std::string& word : known) {
    const bool is_near =
        std::ranges::is_permutation(typed, word) || (typed.size() > 2 && word.starts_with(typed));
    nearest = std::min(nearest, {is_near ? 1 : EditDistance(typed, word), word});
  }
  return nearest.second;
}

void NoteIfUnknown(const Invocation& call, const std::string& scope) {
  const StatusOr<v1::GetUsageResponse> usage = call.client.GetUsage();
  if (!usage.ok()) return;
  std::vector<std::string> known;
  for (const v1::RunUsage& run : usage->runs()) {
    const std::string project = run.name().substr(0, run.name().find('/') + 1);
    if (known.empty() || !known.back().starts_with(project)) known.push_back(project);
    known.push_back(run.name());
  }
  const std::string whole =
      scope.find('/') == std::string::npos ? fmt::format("{}/{}", kDefaultProject, scope) : scope;
  if (std::ranges::count(known, whole) > 0) return;
  const std::string nearest = NearestName(scope, known);
  PrintNote(fmt::format("nothing has the name {} yet{}", scope,
                        nearest.empty() ? "" : "; the nearest is " + nearest));
}

}  // namespace tensorkeep::cli
