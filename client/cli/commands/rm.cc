#include "client/cli/command.h"
#include "client/cli/json.h"
#include "client/cli/table.h"
#include "core/quantity.h"

namespace tensorkeep::cli {
namespace {

Status RunRm(const Invocation& call) {
  v1::DeleteRequest request;
  request.set_name(call.Get("NAME"));
  request.set_whole_run(call.Has("--all"));
  request.set_dry_run(call.Has("--dry-run"));
  TK_ASSIGN_OR_RETURN(const v1::DeleteResponse deleted, call.client.Delete(request));
  if (call.json) {
    PrintJson(JsonObject()
                  .Add("names", deleted.names())
                  .Add("freed_bytes", deleted.freed_bytes())
                  .Add("being_read", deleted.being_read())
                  .Add("dry_run", request.dry_run()));
    return OkStatus();
  }
  for (const std::string& name : deleted.names())
    Say("{} {}", request.dry_run() ? "would delete" : "deleted", name);
  Say("{} {}{}", request.dry_run() ? "would free" : "frees", FormatExactSize(deleted.freed_bytes()),
      deleted.being_read() ? ", once the readers have finished" : "");
  return OkStatus();
}

}  // namespace

Command RmCommand() {
  return {"rm",
          "Delete a checkpoint, and free the space that no other shares",
          {{"NAME", "Needs a version, unless the run has only one checkpoint"},
           {"--all", "Delete every checkpoint of the run"},
           {"--dry-run", "Only say what would go, and what that would free"}},
          {"rm team/llama@1000", "rm team/scratch --all --dry-run"},
          RunRm};
}

}  // namespace tensorkeep::cli
