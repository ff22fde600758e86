#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/removals.h"
#include "client/cli/table.h"
#include "client/lib/step_ranges.h"
#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/manifest/name.h"

namespace tensorkeep::cli {
namespace {

// Goes on after a name that fails, and leaves the first error in `status`.
v1::UndeleteResponse UndeleteEach(const Invocation& call, Status& status) {
  v1::UndeleteRequest request;
  request.set_whole_run(call.Has("--all"));
  request.set_overwrite(call.Has("--overwrite"));
  v1::UndeleteResponse all;
  for (const std::string& name : call.All("NAME")) {
    request.set_name(name);
    StatusOr<v1::UndeleteResponse> one = call.client.Undelete(request);
    status.Update(one.status());
    if (one.ok()) AddUndeleted(*std::move(one), all);
  }
  return all;
}

Status RunUndelete(const Invocation& call) {
  if (call.Has("--all") && call.Has("--overwrite"))
    return UsageError(Invalid("--overwrite needs the checkpoints' names, and not --all"));
  Status status;
  const v1::UndeleteResponse response = UndeleteEach(call, status);
  if (response.checkpoints().empty()) return status;
  if (call.json) {
    std::vector<JsonObject> checkpoints;
    for (const v1::CheckpointInfo& info : response.checkpoints())
      checkpoints.push_back(ToJson(info));
    PrintJson(JsonObject()
                  .Add("checkpoints", checkpoints)
                  .Add("tags_left", response.tags_left())
                  .Add("removed", ToJson(response.removed())));
    return status;
  }
  for (const v1::CheckpointInfo& info : response.checkpoints()) {
    Say("undeleted {}{}{}", info.name(),
        info.tags().empty() ? "" : " (tagged " + FormatTags(info) + ")",
        info.superseded() ? ", which is superseded; reach it as " + NameById(info.name(), info.id())
                          : "");
  }
  for (const std::string& tag : response.tags_left())
    Say("the tag {} stays with the checkpoint that has it now", tag);
  if (response.unkept_count() > 0) {
    Say("retention will take {} again in {}, unless a tag or a new policy keeps {}",
        Counted(response.unkept_count(), "checkpoint"),
        FormatDuration(static_cast<double>(response.removed().trash_seconds())),
        response.unkept_count() == 1 ? "it" : "them");
  }
  PrintRemovals(response.removed());
  return status;
}

}  // namespace

Command UndeleteCommand() {
  return {
      "undelete",
      "Bring checkpoints back from the trash, with their labels",
      {{"NAME...", "A name from `ls --deleted`; if several share a step, the one removed last"},
       {"--all", "Bring back all that the trash has of the run"},
       {"--overwrite", "Take back its step and its tags, if others have them now"}},
      {"undelete team/llama@1000", "undelete team/llama@1000..5000", "undelete team/llama --all"},
      RunUndelete};
}

}  // namespace tensorkeep::cli
