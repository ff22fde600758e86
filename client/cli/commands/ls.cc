#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/table.h"
#include "core/quantity.h"

namespace tensorkeep::cli {
namespace {

// Empty too where the checkpoint is damaged or has just been deleted; the list goes on.
std::vector<v1::BlobStats> FindNonFiniteBlobs(const Invocation& call,
                                              const v1::CheckpointInfo& info) {
  if (info.nan_count() == 0 && info.inf_count() == 0) return {};
  return call.client.FindNonFinite(info).value_or(std::vector<v1::BlobStats>());
}

void PrintListAsJson(const Invocation& call, const std::vector<v1::CheckpointInfo>& checkpoints) {
  std::vector<JsonObject> list;
  for (const v1::CheckpointInfo& info : checkpoints) {
    std::vector<JsonObject> blobs;
    for (const v1::BlobStats& blob : FindNonFiniteBlobs(call, info)) {
      blobs.push_back(JsonObject()
                          .Add("name", blob.name())
                          .Add("nan_count", blob.nan_count())
                          .Add("inf_count", blob.inf_count()));
    }
    list.push_back(ToJson(info).Add("non_finite_blobs", blobs));
  }
  PrintJson(list);
}

Status RunLs(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> checkpoints,
                      call.client.List(call.Get("PREFIX")));
  if (call.json) {
    PrintListAsJson(call, checkpoints);
    return OkStatus();
  }

  constexpr size_t kBlobsShown = 3;
  Table table({"NAME", ">BLOBS", ">LOGICAL", ">STORED", "COMMITTED", "TAGS", "METRICS", "REMARKS"});
  for (const v1::CheckpointInfo& info : checkpoints) {
    table.Add({info.name(), std::to_string(info.blob_count()), FormatSize(info.logical_bytes()),
               FormatSize(info.stored_bytes()), FormatTime(info.committed_unix_ms()),
               FormatTags(info), FormatMetrics(info), Remarks(info)});
    const std::vector<v1::BlobStats> blobs = FindNonFiniteBlobs(call, info);
    const auto remark = [&](const std::string& text) {
      table.Add({"", "", "", "", "", "", "", "  " + text});
    };
    for (const v1::BlobStats& blob : std::span(blobs).first(std::min(kBlobsShown, blobs.size()))) {
      remark(
          fmt::format("{}: {}", blob.name(), FormatNonFinite(blob.nan_count(), blob.inf_count())));
    }
    if (blobs.size() > kBlobsShown)
      remark("and " + Counted(blobs.size() - kBlobsShown, "more tensor"));
  }
  table.Print();
  return OkStatus();
}

}  // namespace

Command LsCommand() {
  return {"ls",
          "List checkpoints",
          {{"[PREFIX]", "The start of PROJECT/RUN; end it with @ for one run alone"}},
          {"ls", "ls team/llama@"},
          RunLs};
}

}  // namespace tensorkeep::cli
