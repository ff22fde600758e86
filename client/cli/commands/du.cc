#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/near_names.h"
#include "client/cli/table.h"
#include "core/base/quantity.h"

namespace tensorkeep::cli {
namespace {

std::vector<std::string> UsageCells(const std::string& name, const v1::Usage& usage) {
  return {name,
          std::to_string(usage.checkpoint_count()),
          FormatSize(usage.logical_bytes()),
          FormatSize(usage.stored_bytes()),
          FormatSize(usage.reserved_bytes()),
          FormatSize(usage.reclaimable_bytes()),
          usage.trash_count() == 0
              ? ""
              : fmt::format("{} in {}", FormatSize(usage.trash_bytes()), usage.trash_count())};
}

Status RunDu(const Invocation& call) {
  const std::string project_name = call.Get("PROJECT");
  TK_ASSIGN_OR_RETURN(
      const v1::GetUsageResponse usage,
      call.client.GetUsage(project_name.substr(0, project_name.find_last_not_of('/') + 1)));
  Table table({"NAME", ">CHECKPOINTS", ">LOGICAL", ">STORED", ">RESERVED", ">RECLAIMABLE", ">TRASH",
               ">QUOTA", ">AVAILABLE", "FULL IN"});
  std::vector<JsonObject> projects;
  auto run = usage.runs().begin();
  for (const v1::ProjectUsage& project : usage.projects()) {
    std::vector<std::string> cells = UsageCells(project.project() + "/", project.usage());
    cells.insert(cells.end(),
                 {project.has_quota_bytes() ? FormatSize(project.quota_bytes()) : "",
                  IsUnlimited(project.available_bytes()) ? "no limit"
                                                         : FormatSize(project.available_bytes()),
                  project.has_seconds_until_full() ? FormatDuration(project.seconds_until_full())
                                                   : "no growth seen"});
    table.Add(cells);

    // Runs come in the order of their projects.
    std::vector<JsonObject> runs;
    for (; run != usage.runs().end() && run->name().starts_with(project.project() + "/"); ++run) {
      table.Add(UsageCells("  " + run->name(), run->usage()));
      runs.push_back(AddUsage(JsonObject().Add("name", run->name()), run->usage()));
    }
    projects.push_back(ToJson(project).Add("runs", runs));
  }
  call.json ? PrintJson(projects) : table.Print();
  if (!usage.keeps_deleted_bytes().empty()) PrintNote(usage.keeps_deleted_bytes());
  if (!project_name.empty() && usage.runs().empty() && !usage.projects().empty())
    NoteIfUnknown(call, usage.projects(0).project() + "/");
  return OkStatus();
}

}  // namespace

Command DuCommand() {
  return {"du",
          "Show the space that projects and runs take, and when it runs out",
          {{"[PROJECT]", "By default, all"}},
          {"du", "du team"},
          RunDu};
}

}  // namespace tensorkeep::cli
