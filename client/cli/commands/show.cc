#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/table.h"
#include "core/dtype.h"
#include "core/quantity.h"

namespace tensorkeep::cli {
namespace {

// A view's counts are those of the blob that it shows, and are listed there.
const v1::BlobStats& StatsOf(const Entry& entry, const std::vector<v1::BlobStats>& stats) {
  return entry.view == nullptr ? stats[entry.blob] : v1::BlobStats::default_instance();
}

void PrintCheckpointAsJson(const Checkpoint& checkpoint,
                           const std::vector<v1::BlobStats>& all_stats) {
  const v1::Manifest& manifest = checkpoint.manifest();
  const ShardsByBlob shards(manifest);
  std::vector<JsonObject> blobs;
  for (const Entry& entry : ListEntries(manifest)) {
    const v1::Blob& blob = BlobAt(manifest, entry.blob);
    const v1::BlobStats& stats = StatsOf(entry, all_stats);
    blobs.push_back(ToJson(entry)
                        .Add("stored_bytes", stats.stored_bytes())
                        .Add("nan_count", stats.nan_count())
                        .Add("inf_count", stats.inf_count())
                        .Add("lossy", StoredDtype(blob) != blob.dtype())
                        .Add("stored_dtype", InfoOf(StoredDtype(blob)).name)
                        .Add("shard_count", std::max<uint64_t>(1, shards[entry.blob].size()))
                        .Add("view_of", If(entry.view != nullptr, blob.name()))
                        .Add("type_name", If(!blob.type_name().empty(), blob.type_name())));
  }
  std::vector<std::string_view> files;
  for (const v1::File& file : manifest.files()) files.emplace_back(file.path());
  PrintJson(ToJson(checkpoint.info()).Add("files", files).Add("blobs", blobs));
}

std::string RemarksOn(const Entry& entry, const v1::Blob& blob, size_t shard_count,
                      const v1::BlobStats& stats) {
  if (entry.view != nullptr) return "view of " + blob.name();
  return JoinRemarks({
      FormatNonFinite(stats.nan_count(), stats.inf_count()),
      StoredDtype(blob) == blob.dtype()
          ? ""
          : fmt::format("lossy: stored as {}", InfoOf(StoredDtype(blob)).name),
      shard_count > 1 ? Counted(shard_count, "shard") : "",
      blob.type_name(),
  });
}

void PrintCheckpoint(const Checkpoint& checkpoint, const std::vector<v1::BlobStats>& all_stats) {
  const v1::Manifest& manifest = checkpoint.manifest();
  const ShardsByBlob shards(manifest);
  Table blobs({"BLOB", "DTYPE", "SHAPE", ">LOGICAL", ">STORED", "REMARKS"});
  for (const Entry& entry : ListEntries(manifest)) {
    const v1::BlobStats& stats = StatsOf(entry, all_stats);
    blobs.Add({std::string(entry.name), std::string(InfoOf(entry.dtype).name),
               entry.dtype == v1::DTYPE_OPAQUE ? "" : FormatShape(entry.shape),
               FormatSize(entry.bytes), FormatSize(stats.stored_bytes()),
               RemarksOn(entry, BlobAt(manifest, entry.blob), shards[entry.blob].size(), stats)});
  }
  blobs.Print();
  PrintLine();

  const v1::CheckpointInfo& info = checkpoint.info();
  Table summary({"", ""});
  const auto add = [&](const char* label, const std::string& value) {
    if (!value.empty()) summary.Add({label, value});
  };
  add("Name", info.name());
  add("Committed", FormatTime(info.committed_unix_ms()));
  add("Digest", info.digest());
  add("Logical", fmt::format("{} in {}", FormatSize(info.logical_bytes()),
                             Counted(info.blob_count(), "blob")));
  add("Stored", FormatExactSize(info.stored_bytes()));
  add("Files", manifest.folder() ? "a folder of " + std::to_string(manifest.files_size()) : "");
  add("State", manifest.state().empty() ? "" : Counted(manifest.state_size(), "node"));
  add("Tags", FormatTags(info));
  add("Metrics", FormatMetrics(info));
  add("Healthy", info.healthy() ? "yes" : "no");
  add("Remarks", Remarks(info));
  summary.Print();
}

Status RunShow(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> checkpoint,
                      call.client.Open(call.Get("NAME"), call.stop));
  TK_ASSIGN_OR_RETURN(const std::vector<v1::BlobStats> stats, checkpoint->Inspect());
  (call.json ? PrintCheckpointAsJson : PrintCheckpoint)(*checkpoint, stats);
  return OkStatus();
}

}  // namespace

Command ShowCommand() {
  return {"show",
          "Describe a checkpoint and each of its blobs",
          {{"NAME", "Without a version, the latest"}},
          {"show team/gpt2", "--json show team/llama@2000"},
          RunShow};
}

}  // namespace tensorkeep::cli
