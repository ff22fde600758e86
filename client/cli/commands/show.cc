#include <set>

#include <fmt/ranges.h>

#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/table.h"
#include "client/formats/format.h"
#include "client/transfer/diff/state.h"
#include "core/base/quantity.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::cli {
namespace {

const v1::BlobStats& StatsOf(const Entry& entry, const std::vector<v1::BlobStats>& all_stats) {
  return entry.is_owner ? all_stats[entry.blob] : v1::BlobStats::default_instance();
}

std::vector<std::string> ListUninterpreted(const v1::Manifest& manifest) {
  std::vector<std::string> descriptions;
  for (const v1::File& file : manifest.files()) {
    for (const v1::Uninterpreted& thing : file.uninterpreted())
      descriptions.push_back(Describe(manifest, file, thing));
  }
  return descriptions;
}

// Describes each kind of pushed file, as in "torch, big-endian (assumed)".
std::string DescribeFormats(const v1::Manifest& manifest) {
  std::set<std::string> kinds;
  for (const v1::File& file : manifest.files()) {
    if (formats::FormatNamed(file.format()) == nullptr) continue;
    kinds.insert(file.byte_order() == v1::BYTE_ORDER_UNSPECIFIED
                     ? file.format()
                     : fmt::format("{}, {}{}", file.format(), NameOf(file.byte_order()),
                                   file.byte_order_assumed() ? " (assumed)" : ""));
  }
  return fmt::format("{}", fmt::join(kinds, "; "));
}

JsonObject FileAsJson(const v1::File& file) {
  return JsonObject()
      .Add("path", file.path())
      .Add("format", If(!file.format().empty(), file.format()))
      .Add("byte_order",
           If(file.byte_order() != v1::BYTE_ORDER_UNSPECIFIED,
              std::string(file.byte_order() == v1::BYTE_ORDER_BIG ? "big" : "little")))
      .Add("byte_order_assumed", file.byte_order_assumed());
}

void PrintCheckpointAsJson(const Checkpoint& checkpoint,
                           const std::vector<v1::BlobStats>& all_stats) {
  const v1::Manifest& manifest = checkpoint.manifest();
  const ShardsByBlob shards(manifest);
  std::vector<JsonObject> blobs;
  for (const Entry& entry : ListEntries(manifest)) {
    const v1::BlobStats& stats = StatsOf(entry, all_stats);
    const v1::Blob& blob = BlobAt(manifest, entry.blob);
    const v1::View* view = entry.view;
    blobs.push_back(
        ToJson(entry)
            .Add("stored_bytes", stats.stored_bytes())
            .Add("nan_count", stats.nan_count())
            .Add("inf_count", stats.inf_count())
            .Add("lossy", StoredDtype(blob) != blob.dtype())
            .Add("stored_dtype", InfoOf(StoredDtype(blob)).name)
            .Add("shard_count", std::max<uint64_t>(1, shards[entry.blob].size()))
            .Add("view_of", If(view != nullptr, blob.name()))
            .Add("offset", view != nullptr ? view->offset() : 0)
            .Add("strides", view != nullptr ? StridesOf(*view) : RowMajorStrides(entry.shape))
            .Add("device", If(!blob.device().empty(), blob.device()))
            .Add("requires_grad", view != nullptr ? view->requires_grad() : blob.requires_grad())
            .Add("is_buffer", view != nullptr ? view->is_buffer() : blob.is_buffer())
            .Add("type_name", If(!blob.type_name().empty(), blob.type_name())));
  }
  std::vector<JsonObject> files;
  for (const v1::File& file : manifest.files()) files.push_back(FileAsJson(file));
  std::vector<JsonObject> values;
  for (const OtherChange& value : ListPlainValues(manifest))
    values.push_back(JsonObject().Add("name", value.name).Add("text", value.after));
  PrintJson(ToJson(checkpoint.info())
                .Add("values", values)
                .Add("files", files)
                .Add("uninterpreted", ListUninterpreted(manifest))
                .Add("blobs", blobs));
}

std::string RemarksOn(const Entry& entry, const v1::Blob& blob, size_t shard_count,
                      const v1::BlobStats& stats) {
  return JoinRemarks({
      entry.view != nullptr ? "view of " + blob.name() : "",
      FormatNonFinite(stats.nan_count(), stats.inf_count()),
      StoredDtype(blob) == blob.dtype()
          ? ""
          : fmt::format("lossy: stored as {}", InfoOf(StoredDtype(blob)).name),
      shard_count > 1 ? Counted(shard_count, "shard") : "",
      blob.type_name(),
  });
}

void PrintPlainValues(const v1::Manifest& manifest) {
  const std::vector<OtherChange> values = ListPlainValues(manifest);
  if (values.empty()) return;
  Table table({"PLAIN VALUE", ""});
  for (const OtherChange& value : values) table.Add({value.name, value.after.value_or("")});
  table.Print();
  PrintLine();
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
  PrintPlainValues(manifest);

  const v1::CheckpointInfo& info = checkpoint.info();
  Table summary({"", ""});
  const auto add = [&](const char* label, const std::string& value) {
    if (!value.empty()) summary.Add({label, value});
  };
  add("Name", info.name());
  add("Id", info.id());
  add("Committed", FormatTime(info.committed_unix_ms()));
  const v1::Origin& origin = info.origin();
  add("Host", origin.host());
  add("User", origin.user());
  add("World size", origin.world_size() > 0 ? std::to_string(origin.world_size()) : "");
  add("Parent", origin.parent_id().empty()
                    ? origin.parent()
                    : fmt::format("{} (id:{})", origin.parent(), origin.parent_id()));
  for (const v1::Origin::Note& note : origin.notes()) add("Note", note.name() + "=" + note.value());
  add("Digest", info.digest());
  add("Logical", fmt::format("{} in {}", FormatSize(info.logical_bytes()),
                             Counted(info.blob_count(), "blob")));
  add("Stored", FormatExactSize(info.stored_bytes()));
  add("Files",
      manifest.folder() || manifest.files_size() > 1
          ? fmt::format("a {} of {}", manifest.folder() ? "folder" : "set", manifest.files_size())
          : "");
  add("Format", DescribeFormats(manifest));
  for (const std::string& description : ListUninterpreted(manifest))
    add("Not interpreted", description);
  add("State", manifest.state().empty() ? "" : Counted(manifest.state_size(), "node"));
  add("Tags", FormatTags(info));
  add("Metrics", FormatMetrics(info));
  add("Healthy", info.healthy() ? "yes" : "no");
  add("Verified", info.has_verified_unix_ms() ? FormatTime(info.verified_unix_ms()) : "");
  add("Damage", info.damage());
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
          "Describe a checkpoint, each of its blobs, and its state's plain values",
          {{"NAME", "Without a version, the latest"}},
          {"show team/gpt2", "--json show team/llama@2000"},
          RunShow};
}

}  // namespace tensorkeep::cli
