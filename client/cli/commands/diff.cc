#include "client/transfer/diff/diff.h"

#include <algorithm>
#include <map>

#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/progress_bar.h"
#include "client/cli/table.h"

namespace tensorkeep::cli {
namespace {

std::string VerbOf(const OtherChange& change) {
  if (!change.before) return "added";
  return change.after ? "changed" : "removed";
}

// The object also has a blob's keys, so that scripts can treat all items of a list alike.
JsonObject OtherToJson(const OtherChange& change, const std::optional<std::string>& text) {
  const bool is_value = change.kind == OtherChange::Kind::kValue;
  const std::optional<uint64_t> null;
  return JsonObject()
      .Add("name", change.name)
      .Add("dtype", null)
      .Add("shape", null)
      .Add("logical_bytes", null)
      .Add("kind", is_value ? "value" : "bytes")
      .Add("text", text);
}

void PrintDifferenceAsJson(const Difference& difference) {
  const auto blob_to_json = [](const Entry& entry) { return ToJson(entry).Add("kind", "blob"); };
  std::map<std::string, std::vector<JsonObject>> lists;
  for (const Entry& entry : difference.added) lists["added"].push_back(blob_to_json(entry));
  for (const Entry& entry : difference.removed) lists["removed"].push_back(blob_to_json(entry));
  for (const Change& change : difference.changed) {
    lists["changed"].push_back(blob_to_json(change.after)
                                   .Add("before", blob_to_json(change.before))
                                   .Add("differing_count", change.differing)
                                   .Add("max_difference", change.largest)
                                   .Add("relative_change", change.relative));
  }
  for (const OtherChange& change : difference.others) {
    JsonObject item = OtherToJson(change, change.after ? change.after : change.before);
    if (change.before && change.after) {
      item.Add("before", OtherToJson(change, change.before))
          .Add("differing_count", change.differing)
          .Add("max_difference", std::optional<double>())
          .Add("relative_change", std::optional<double>());
    }
    lists[VerbOf(change)].push_back(std::move(item));
  }
  PrintJson(JsonObject()
                .Add("added", lists["added"])
                .Add("removed", lists["removed"])
                .Add("changed", lists["changed"])
                .Add("unchanged_count", difference.unchanged));
}

void PrintOthers(const std::vector<OtherChange>& others) {
  Table table({"CHANGE", "VALUE OR BYTES", "BEFORE", "AFTER", ">DIFFERING"});
  for (const OtherChange& change : others) {
    table.Add({VerbOf(change), change.name, change.before.value_or(""), change.after.value_or(""),
               change.differing ? std::to_string(*change.differing) : ""});
  }
  table.Print();
}

void PrintDifference(const Difference& difference) {
  Table table({"CHANGE", "BLOB", "TYPE", ">DIFFERING", ">LARGEST DIFFERENCE", ">RELATIVE"});
  for (const Entry& entry : difference.added)
    table.Add({"added", std::string(entry.name), FormatType(entry)});
  for (const Entry& entry : difference.removed)
    table.Add({"removed", std::string(entry.name), FormatType(entry)});
  for (const auto& [before, after, differing, largest, relative] : difference.changed) {
    const std::string type = FormatType(before) == FormatType(after)
                                 ? FormatType(after)
                                 : FormatType(before) + " -> " + FormatType(after);
    table.Add({"changed", std::string(after.name), type,
               differing ? std::to_string(*differing) : "",
               largest ? fmt::format("{:.6g}", *largest) : "",
               relative ? fmt::format("{:.3g}", *relative) : ""});
  }
  table.Print();
  PrintOthers(difference.others);
  const auto count = [&](size_t blobs, std::string_view verb) {
    return blobs + static_cast<size_t>(std::ranges::count(difference.others, verb, VerbOf));
  };
  Say("{} added, {} removed, {} changed, {} unchanged", count(difference.added.size(), "added"),
      count(difference.removed.size(), "removed"), count(difference.changed.size(), "changed"),
      difference.unchanged);
}

Status RunDiff(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> before,
                      call.client.Open(call.Get("A"), call.stop));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> after,
                      call.client.Open(call.Get("B"), call.stop));
  ProgressBar bar(call.stop);
  TK_ASSIGN_OR_RETURN(const Difference difference,
                      Diff(*before, *after, bar.control(), call.All("--only")));
  bar.Erase();
  const bool is_empty = difference.added.empty() && difference.removed.empty() &&
                        difference.changed.empty() && difference.others.empty() &&
                        difference.unchanged == 0;
  if (is_empty && call.Has("--only"))
    PrintNote("--only matches no blob, and no value that differs");
  (call.json ? PrintDifferenceAsJson : PrintDifference)(difference);
  return OkStatus();
}

}  // namespace

Command DiffCommand() {
  return {"diff",
          "List the blobs, plain values and other bytes that differ from A to B",
          {{"A", "The older checkpoint"},
           {"B", "The newer"},
           {"--only...", "Compare only what has a name that matches", "GLOB"}},
          {"diff team/llama@1000 team/llama@2000", "diff team/base team/tuned --only 'model.*'"},
          RunDiff};
}

}  // namespace tensorkeep::cli
