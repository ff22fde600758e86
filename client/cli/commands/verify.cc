#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>

#include "client/cli/command.h"
#include "client/cli/json.h"
#include "client/cli/progress_bar.h"
#include "client/cli/table.h"
#include "client/transfer/backup/repair.h"
#include "core/base/quantity.h"
#include "core/manifest/name.h"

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

StatusOr<RepairResult> VerifyOne(const Invocation& call, const v1::CheckpointInfo& info) {
  ProgressBar bar(call.stop);
  const absl::Cleanup erase = [&] { bar.Erase(); };
  if (call.Has("--repair-from"))
    return VerifyAndRepair(call.client, info, call.Get("--repair-from"), bar.control());
  TK_ASSIGN_OR_RETURN(Verification verification, call.client.Verify(info, bar.control()));
  return RepairResult{std::move(verification)};
}

void PrintVerification(const v1::CheckpointInfo& info, const RepairResult& result) {
  const Verification& found = result.verification;
  if (found.problems.empty()) {
    Say("{} {} ({})", result.mended.empty() ? "ok      " : "mended  ", info.name(),
        FormatSize(info.logical_bytes()));
  } else {
    Say("DAMAGED  {}", info.name());
  }
  for (const std::string& object : result.mended) Say("         replaced {}", object);
  for (const std::string& problem : found.problems) Say("         {}", problem);
  for (const std::string& failure : result.failures) Say("         not mended: {}", failure);
  if (!found.damaged_blobs.empty())
    Say("         affects: {}", absl::StrJoin(found.damaged_blobs, ", "));
}

Status RunVerify(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> checkpoints, CheckpointsToVerify(call));
  std::vector<JsonObject> results;
  std::vector<std::string> damaged;
  for (const v1::CheckpointInfo& info : checkpoints) {
    const StatusOr<RepairResult> found = VerifyOne(call, info);
    if (absl::IsNotFound(found.status()) && checkpoints.size() > 1) continue;  // Deleted meanwhile.
    TK_RETURN_IF_ERROR(found.status());
    if (!found->verification.problems.empty()) damaged.push_back(info.name());
    results.push_back(JsonObject()
                          .Add("name", info.name())
                          .Add("id", info.id())
                          .Add("ok", found->verification.problems.empty())
                          .Add("problems", found->verification.problems)
                          .Add("damaged_blobs", found->verification.damaged_blobs)
                          .Add("mended", found->mended)
                          .Add("not_mended", found->failures));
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
          {{"[NAME]", "A checkpoint, a run, or PROJECT/; by default, everything"},
           {"--repair-from", "Replace each damaged object with its copy in this backup", "BACKUP"}},
          {"verify", "verify team/llama@2000", "verify --repair-from /backup/monday"},
          RunVerify};
}

}  // namespace tensorkeep::cli
