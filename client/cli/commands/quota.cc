#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/near_names.h"
#include "client/cli/table.h"
#include "core/base/quantity.h"

namespace tensorkeep::cli {
namespace {

StatusOr<bool> ParseOnOff(std::string_view text) {
  if (text != "on" && text != "off") return Invalid("{} is neither on nor off", Quoted(text));
  return text == "on";
}

Status RunQuota(const Invocation& call) {
  v1::ConfigureProjectRequest request;
  const std::string name = call.Get("PROJECT");
  request.set_project(name.substr(0, name.find_last_not_of('/') + 1));
  if (call.Get("SIZE") == "none") {
    request.set_remove_quota(true);
  } else {
    TK_ASSIGN_OR_RETURN(const auto size, call.Parse("SIZE", ParseSize));
    if (size) request.set_quota_bytes(*size);
  }
  TK_ASSIGN_OR_RETURN(const auto compress, call.Parse("--compress", ParseOnOff));
  if (compress) request.set_compress(*compress);
  TK_ASSIGN_OR_RETURN(const auto delta, call.Parse("--delta", ParseOnOff));
  if (delta) request.set_delta(*delta);

  TK_ASSIGN_OR_RETURN(const v1::ConfigureProjectResponse response,
                      call.client.ConfigureProject(request));
  const v1::ProjectUsage& project = response.project();
  if (delta == true && !project.delta())
    return Error(StatusCode::kFailedPrecondition, "the server is too old to store deltas");
  if (project.usage().ByteSizeLong() == 0) NoteIfUnknown(call, project.project() + "/");
  if (call.json) {
    PrintJson(ToJson(project));
    return OkStatus();
  }
  Table table({"", ""});
  table.Add({"Project", project.project()});
  table.Add({"Quota", project.has_quota_bytes() ? FormatExactSize(project.quota_bytes()) : "none"});
  table.Add({"Stored", FormatSize(project.usage().stored_bytes())});
  if (project.usage().trash_count() > 0)
    table.Add({"Of that, trash", FormatSize(project.usage().trash_bytes())});
  table.Add({"Reserved", FormatSize(project.usage().reserved_bytes())});
  table.Add({"Available", IsUnlimited(project.available_bytes())
                              ? "no limit"
                              : fmt::format("{}, under {}", FormatSize(project.available_bytes()),
                                            project.limited_by())});
  table.Add({"Compression", project.compress() ? "on by default" : "off by default"});
  table.Add({"Deltas", project.delta() ? "on by default" : "off by default"});
  table.Print();
  return OkStatus();
}

}  // namespace

Command QuotaCommand() {
  return {"quota",
          "Show or set a project's hard quota, and its defaults for compression and deltas",
          {{"PROJECT", "It exists from its first use"},
           {"[SIZE]", "Such as 500G or 1.5TiB, or none"},
           {"--compress", "Whether saves are compressed unless they say otherwise", "on|off"},
           {"--delta", "Whether saves store deltas unless they say otherwise", "on|off"}},
          {"quota team 2TB", "quota team --compress on", "quota team none"},
          RunQuota};
}

}  // namespace tensorkeep::cli
