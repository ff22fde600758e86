#include <map>

#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/near_names.h"
#include "client/cli/table.h"
#include "core/base/quantity.h"

namespace tensorkeep::cli {
namespace {

// Errors yield an empty result, so that a damaged or just deleted checkpoint does not end the
// listing.
std::vector<v1::BlobStats> FindNonFiniteBlobs(const Invocation& call,
                                              const v1::CheckpointInfo& info) {
  if ((info.nan_count() == 0 && info.inf_count() == 0) || info.has_in_trash()) return {};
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

void PrintTrash(const std::vector<v1::CheckpointInfo>& checkpoints) {
  Table table({"NAME", "ID", ">LOGICAL", "TAGS", "REMOVED", "WHY", ">TIME LEFT", "REMARKS"});
  for (const v1::CheckpointInfo& info : checkpoints) {
    const v1::CheckpointInfo::InTrash& trash = info.in_trash();
    table.Add({info.name(), "id:" + info.id(), FormatSize(info.logical_bytes()), FormatTags(info),
               FormatTime(trash.removed_unix_ms()), trash.reason(),
               FormatDuration(static_cast<double>(trash.seconds_left())), Remarks(info)});
  }
  table.Print();
}

void PrintCheckpoints(const Invocation& call, const std::vector<v1::CheckpointInfo>& checkpoints) {
  // Show the id of each checkpoint whose name is ambiguous.
  std::map<std::string_view, int> namesakes;
  for (const v1::CheckpointInfo& info : checkpoints) ++namesakes[info.name()];

  constexpr size_t kBlobsShown = 3;
  Table table(
      {"NAME", "ID", ">BLOBS", ">LOGICAL", ">STORED", "COMMITTED", "TAGS", "METRICS", "REMARKS"});
  for (const v1::CheckpointInfo& info : checkpoints) {
    table.Add({info.name(), namesakes[info.name()] > 1 ? "id:" + info.id() : "",
               std::to_string(info.blob_count()), FormatSize(info.logical_bytes()),
               FormatSize(info.stored_bytes()), FormatTime(info.committed_unix_ms()),
               FormatTags(info), FormatMetrics(info), Remarks(info)});
    const std::vector<v1::BlobStats> blobs = FindNonFiniteBlobs(call, info);
    const auto remark = [&](const std::string& text) {
      table.Add({"", "", "", "", "", "", "", "", "  " + text});
    };
    for (const v1::BlobStats& blob : std::span(blobs).first(std::min(kBlobsShown, blobs.size()))) {
      remark(
          fmt::format("{}: {}", blob.name(), FormatNonFinite(blob.nan_count(), blob.inf_count())));
    }
    if (blobs.size() > kBlobsShown)
      remark("and " + Counted(blobs.size() - kBlobsShown, "more tensor"));
  }
  table.Print();
}

// Says why a prefix matches nothing, if there is more to say.
void ExplainEmptyList(const Invocation& call, const std::string& prefix) {
  const bool deleted = call.Has("--deleted");
  const auto others = deleted ? call.client.List(prefix) : call.client.ListDeleted(prefix);
  if (others.value_or(std::vector<v1::CheckpointInfo>()).empty()) {
    NoteIfUnknown(call, prefix.substr(0, prefix.find('@')));
  } else if (!deleted) {
    PrintNote(
        fmt::format("the trash has {}; --deleted lists it", Counted(others->size(), "checkpoint")));
  }
}

Status RunLs(const Invocation& call) {
  const std::string prefix = call.Get("PREFIX");
  const bool deleted = call.Has("--deleted");
  TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> checkpoints,
                      deleted ? call.client.ListDeleted(prefix) : call.client.List(prefix));
  if (call.json) {
    PrintListAsJson(call, checkpoints);
  } else if (deleted) {
    PrintTrash(checkpoints);
  } else {
    PrintCheckpoints(call, checkpoints);
  }
  if (checkpoints.empty() && !prefix.empty()) ExplainEmptyList(call, prefix);
  return OkStatus();
}

}  // namespace

Command LsCommand() {
  return {"ls",
          "List checkpoints",
          {{"[PREFIX]", "The start of PROJECT/RUN; end it with @ for one run alone"},
           {"--deleted", "List the trash instead"}},
          {"ls", "ls team/llama@", "ls --deleted team/"},
          RunLs};
}

}  // namespace tensorkeep::cli
