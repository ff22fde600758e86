#include <algorithm>
#include <map>

#include <absl/strings/ascii.h>

#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/forecast.h"
#include "client/cli/progress_bar.h"
#include "client/cli/save_flags.h"
#include "client/cli/table.h"
#include "core/base/quantity.h"

namespace tensorkeep::cli {
namespace {

struct Group {
  std::string name;
  uint64_t count = 0;
  uint64_t logical_bytes = 0;
  uint64_t expected_bytes = 0;
};

struct SizedEntry : Entry {
  v1::Sizes sizes;
};

std::vector<SizedEntry> SizeEntries(const v1::Manifest& manifest,
                                    const v1::EstimateResponse& estimate) {
  std::vector<SizedEntry> sized;
  for (const Entry& entry : ListEntries(manifest))
    sized.push_back(
        {entry, entry.is_owner ? estimate.blobs(static_cast<int>(entry.blob)) : v1::Sizes()});
  return sized;
}

// Replaces layer numbers with "*", so that "h.11.mlp.weight" joins the group "h.*.mlp.weight".
std::string GroupNameOf(std::string_view name) {
  std::string group;
  for (size_t i = 0; i < name.size(); ++i) {
    const bool starts_number = absl::ascii_isdigit(name[i]) && (i == 0 || name[i - 1] == '.');
    const size_t end = std::min(name.find_first_not_of("0123456789", i), name.size());
    const bool is_index = starts_number && (end == name.size() || name[end] == '.');
    group += is_index ? '*' : name[i];
    if (is_index) i = end - 1;
  }
  return group;
}

// Sums the entries by `name_of(name)`, and returns the groups with the largest first.
std::vector<Group> GroupBy(const std::vector<SizedEntry>& entries,
                           std::string (*name_of)(std::string_view)) {
  std::map<std::string, Group> by_name;
  for (const SizedEntry& entry : entries) {
    Group& group = by_name[name_of(entry.name)];
    ++group.count;
    group.logical_bytes += entry.sizes.logical_bytes();
    group.expected_bytes += entry.sizes.expected_stored_bytes();
  }
  std::vector<Group> groups;
  for (auto& [name, group] : by_name) {
    group.name = name;
    groups.push_back(std::move(group));
  }
  std::ranges::stable_sort(groups, std::greater(), &Group::logical_bytes);
  return groups;
}

uint64_t MissingBytes(const v1::EstimateResponse& estimate) {
  return SaturatingSub(estimate.total().max_stored_bytes(), estimate.available_bytes());
}

using Notice = std::optional<std::chrono::seconds>;

// Whether the save would end within a notice of preemption, after another that is still in flight.
std::optional<bool> FitsNotice(const v1::EstimateResponse& estimate, Notice notice) {
  if (!notice || !estimate.has_expected_seconds()) return std::nullopt;
  return 2 * estimate.expected_seconds() <= static_cast<double>(notice->count());
}

void PrintEstimateAsJson(const std::vector<SizedEntry>& entries,
                         const v1::EstimateResponse& estimate, Notice notice) {
  std::vector<JsonObject> blobs;
  for (const SizedEntry& entry : entries) {
    const v1::Sizes& sizes = entry.sizes;
    blobs.push_back(ToJson(entry)
                        .Add("max_stored_bytes", sizes.max_stored_bytes())
                        .Add("expected_stored_bytes", sizes.expected_stored_bytes()));
  }
  std::vector<JsonObject> groups;
  for (const Group& group : GroupBy(entries, GroupNameOf)) {
    groups.push_back(JsonObject()
                         .Add("name", group.name)
                         .Add("blob_count", group.count)
                         .Add("logical_bytes", group.logical_bytes)
                         .Add("expected_stored_bytes", group.expected_bytes));
  }
  PrintJson(
      JsonObject()
          .Add("logical_bytes", estimate.total().logical_bytes())
          .Add("max_stored_bytes", estimate.total().max_stored_bytes())
          .Add("expected_stored_bytes", estimate.total().expected_stored_bytes())
          .Add("fits", estimate.fits())
          .Add("available_bytes", estimate.available_bytes())
          .Add("trash_bytes", estimate.trash_bytes())
          .Add("missing_bytes", MissingBytes(estimate))
          .Add("limited_by", estimate.limited_by())
          .Add("compressed", estimate.compressed())
          .Add("deltas", estimate.deltas())
          .Add("expected_seconds", If(estimate.has_expected_seconds(), estimate.expected_seconds()))
          .Add("fits_notice", FitsNotice(estimate, notice))
          .Add("groups", groups)
          .Add("blobs", blobs));
}

void PrintLargest(const char* heading, const std::vector<Group>& groups, uint64_t total_bytes) {
  constexpr size_t kShown = 5;
  Table table({heading, ">BLOBS", ">LOGICAL", ">EXPECTED", ">SHARE"});
  for (const Group& group : std::span(groups).first(std::min(kShown, groups.size()))) {
    const double share = static_cast<double>(group.logical_bytes) /
                         static_cast<double>(std::max<uint64_t>(total_bytes, 1));
    table.Add({group.name, group.count == 1 ? "" : std::to_string(group.count),
               FormatSize(group.logical_bytes), FormatSize(group.expected_bytes),
               fmt::format("{:.1f}%", 100 * share)});
  }
  table.Print();
  PrintLine();
}

void PrintEstimate(const std::vector<SizedEntry>& entries, const v1::EstimateResponse& estimate,
                   Notice notice) {
  const v1::Sizes& total = estimate.total();
  PrintLargest("LARGEST BLOBS",
               GroupBy(entries, [](std::string_view name) { return std::string(name); }),
               total.logical_bytes());
  const std::vector<Group> groups = GroupBy(entries, GroupNameOf);
  if (groups.size() < entries.size()) PrintLargest("LARGEST GROUPS", groups, total.logical_bytes());

  Table table({"", ""});
  table.Add({"Logical", fmt::format("{} in {}", FormatSize(total.logical_bytes()),
                                    Counted(entries.size(), "blob"))});
  table.Add({"Stored, at most", FormatExactSize(total.max_stored_bytes())});
  table.Add({"Stored, expected", FormatSize(total.expected_stored_bytes()) +
                                     (estimate.compressed() ? ", compressed" : "") +
                                     (estimate.deltas() ? ", with deltas" : "")});
  table.Add({"Time", estimate.has_expected_seconds()
                         ? fmt::format("about {}, at the rate of recent saves",
                                       FormatDuration(estimate.expected_seconds()))
                         : "unknown until the server has seen a save"});
  if (const std::optional<bool> fits = FitsNotice(estimate, notice))
    table.Add({"Fits the notice", *fits ? "yes, even after another save in flight"
                                        : "NO: that takes time for two saves"});
  table.Add(
      {"Fits",
       IsUnlimited(estimate.available_bytes())
           ? "yes: there is no limit"
           : fmt::format(
                 "{}: {} is available under {}",
                 estimate.fits() ? "yes" : "NO, by " + FormatExactSize(MissingBytes(estimate)),
                 FormatSize(estimate.available_bytes()), estimate.limited_by())});
  if (estimate.trash_bytes() > 0) {
    const uint64_t needed = SaturatingSub(total.max_stored_bytes(),
                                          estimate.available_bytes() - estimate.trash_bytes());
    table.Add(
        {"Trash",
         fmt::format("holds {} of that{}", FormatSize(estimate.trash_bytes()),
                     estimate.fits() && needed > 0 ? ", and would give way to this save" : "")});
  }
  table.Print();
}

Status RunEstimate(const Invocation& call) {
  if (call.Has("PATH") == call.Has("--params"))
    return UsageError(Invalid("give either a PATH or --params; see `tensorkeep estimate --help`"));
  for (const Parameter& flag : call.Has("PATH") ? ForecastFlags() : WithPushFlags({})) {
    const std::string name = flag.name.substr(0, flag.name.find('.'));
    if (call.Has(name) && name != "--delta")
      return UsageError(Invalid("{} goes with {}", name, call.Has("PATH") ? "--params" : "a PATH"));
  }
  if (call.Has("--params") && call.Has("--notice"))
    return UsageError(Invalid("--notice goes with a PATH"));
  if (call.Has("--params")) return PrintForecast(call);

  TK_ASSIGN_OR_RETURN(const Notice notice, call.Parse("--notice", ParseDuration));
  TK_ASSIGN_OR_RETURN(SaveOptions options, SaveOptionsOf(call));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Source> source, OpenInput(call));
  ProgressBar bar(call.stop);
  options.control = bar.control();
  TK_ASSIGN_OR_RETURN(const v1::EstimateResponse estimate,
                      call.client.Estimate(call.Get("NAME"), *source, options));
  bar.Erase();
  (call.json ? PrintEstimateAsJson : PrintEstimate)(SizeEntries(source->manifest(), estimate),
                                                    estimate, notice);
  return OkStatus();
}

}  // namespace

Command EstimateCommand() {
  std::vector<Parameter> parameters = WithPushFlags(
      {{"[PATH]", "What would be pushed"},
       {"[NAME]", "The name that it would be pushed to, which decides the quota and the base"},
       {"--notice", "Tell whether a save would end within this notice of preemption", "TIME"}});
  std::ranges::copy(ForecastFlags(), std::back_inserter(parameters));
  return {"estimate",
          "Tell what a push would take and whether it fits, or forecast a run",
          parameters,
          {"estimate ./gpt2 team/gpt2 --compress",
           "estimate --params 70B --dtype bf16 --optimizer adamw --keep 5 --every 30m",
           "estimate --params 8B --optimizer none --keep 50 --delta --changed 1%"},
          RunEstimate};
}

}  // namespace tensorkeep::cli
