#include <absl/strings/str_join.h>

#include "client/cli/command.h"
#include "client/cli/json.h"
#include "client/cli/progress_bar.h"
#include "client/cli/table.h"
#include "core/name.h"
#include "core/quantity.h"

namespace tensorkeep::cli {
namespace {

// A name without a version stands for its whole run.
StatusOr<std::vector<v1::CheckpointInfo>> CheckpointsToVerify(const Invocation& call) {
  const std::string given = call.Get("NAME");
  std::string prefix = given;
  if (!given.empty() && !given.ends_with('/')) {
    TK_ASSIGN_OR_RETURN(const Name name, ParseName(given));
    prefix = name.ToString() + (name.version == Name::Version::kNone ? "@" : "");
  }
  TK_ASSIGN_OR_RETURN(std::vector<v1::CheckpointInfo> checkpoints, call.client.List(prefix));
  if (checkpoints.empty() && !given.empty()) return NotFound("{} has no checkpoint", given);
  return checkpoints;
}

void PrintVerification(const v1::CheckpointInfo& info, const Verification& found) {
  if (found.problems.empty()) {
    Say("ok       {} ({})", info.name(), FormatSize(info.logical_bytes()));
    return;
  }
  Say("DAMAGED  {}", info.name());
  for (const std::string& problem : found.problems) Say("         {}", problem);
  if (!found.damaged_blobs.empty())
    Say("         affects: {}", absl::StrJoin(found.damaged_blobs, ", "));
}

Status RunVerify(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> checkpoints, CheckpointsToVerify(call));
  std::vector<JsonObject> results;
  std::vector<std::string> damaged;
  for (const v1::CheckpointInfo& info : checkpoints) {
    ProgressBar bar(call.stop);
    const StatusOr<Verification> found = call.client.Verify(info, bar.control());
    bar.Erase();
    if (absl::IsNotFound(found.status()) && checkpoints.size() > 1) continue;  // Deleted meanwhile.
    TK_RETURN_IF_ERROR(found.status());
    if (!found->problems.empty()) damaged.push_back(info.name());
    results.push_back(JsonObject()
                          .Add("name", info.name())
                          .Add("id", info.id())
                          .Add("ok", found->problems.empty())
                          .Add("problems", found->problems)
                          .Add("damaged_blobs", found->damaged_blobs));
    if (!call.json) PrintVerification(info, *found);
  }
  if (call.json) PrintJson(results);
  if (damaged.empty()) return OkStatus();
  return Damaged("{} {} damaged; @healthy now skips {}",
                 damaged.size() == 1 ? damaged[0] : Counted(damaged.size(), "checkpoint"),
                 damaged.size() == 1 ? "is" : "are", damaged.size() == 1 ? "it" : "them");
}

}  // namespace

Command VerifyCommand() {
  return {"verify",
          "Have the server check every stored byte against its checksum",
          {{"[NAME]", "A checkpoint, a run, or PROJECT/; by default, everything"}},
          {"verify", "verify team/llama@2000"},
          RunVerify};
}

}  // namespace tensorkeep::cli
