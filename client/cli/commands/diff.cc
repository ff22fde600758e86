#include "client/transfer/diff.h"

#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/progress_bar.h"
#include "client/cli/table.h"

namespace tensorkeep::cli {
namespace {

std::vector<JsonObject> EntriesToJson(const std::vector<Entry>& entries) {
  std::vector<JsonObject> list;
  list.reserve(entries.size());
  for (const Entry& entry : entries) list.push_back(ToJson(entry));
  return list;
}

void PrintDifferenceAsJson(const Difference& difference) {
  std::vector<JsonObject> changed;
  changed.reserve(difference.changed.size());
  for (const Change& change : difference.changed) {
    changed.push_back(ToJson(change.after)
                          .Add("before", ToJson(change.before))
                          .Add("differing_count", change.differing)
                          .Add("max_difference", change.largest));
  }
  PrintJson(JsonObject()
                .Add("added", EntriesToJson(difference.added))
                .Add("removed", EntriesToJson(difference.removed))
                .Add("changed", changed)
                .Add("unchanged_count", difference.unchanged));
}

void PrintDifference(const Difference& difference) {
  Table table({"CHANGE", "BLOB", "TYPE", ">DIFFERING", ">LARGEST DIFFERENCE"});
  for (const Entry& entry : difference.added)
    table.Add({"added", std::string(entry.name), FormatType(entry)});
  for (const Entry& entry : difference.removed)
    table.Add({"removed", std::string(entry.name), FormatType(entry)});
  for (const auto& [before, after, differing, largest] : difference.changed) {
    const std::string type = FormatType(before) == FormatType(after)
                                 ? FormatType(after)
                                 : FormatType(before) + " -> " + FormatType(after);
    table.Add({"changed", std::string(after.name), type,
               differing ? std::to_string(*differing) : "",
               largest ? fmt::format("{:.6g}", *largest) : ""});
  }
  table.Print();
  Say("{} added, {} removed, {} changed, {} unchanged", difference.added.size(),
      difference.removed.size(), difference.changed.size(), difference.unchanged);
}

Status RunDiff(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> before,
                      call.client.Open(call.Get("A"), call.stop));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> after,
                      call.client.Open(call.Get("B"), call.stop));
  ProgressBar bar(call.stop);
  TK_ASSIGN_OR_RETURN(const Difference difference, Diff(*before, *after, bar.control()));
  bar.Erase();
  (call.json ? PrintDifferenceAsJson : PrintDifference)(difference);
  return OkStatus();
}

}  // namespace

Command DiffCommand() {
  return {"diff",
          "List the blobs that were added, removed and changed from A to B",
          {{"A", "The older checkpoint"}, {"B", "The newer"}},
          {"diff team/llama@1000 team/llama@2000"},
          RunDiff};
}

}  // namespace tensorkeep::cli
