#include "client/cli/describe.h"

#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include "core/base/quantity.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::cli {
namespace {

std::string FormatUtc(int64_t unix_ms) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromUnixMillis(unix_ms),
                          absl::UTCTimeZone());
}

}  // namespace

JsonObject ToJson(const v1::CheckpointInfo& info) {
  JsonObject metrics;
  for (const v1::Metric& metric : info.metrics()) metrics.Add(metric.name(), metric.value());
  const v1::Origin& origin = info.origin();
  JsonObject notes;
  for (const v1::Origin::Note& note : origin.notes()) notes.Add(note.name(), note.value());
  const auto unless_empty = [](const std::string& text) { return If(!text.empty(), text); };

  JsonObject object =
      JsonObject()
          .Add("name", info.name())
          .Add("id", info.id())
          .Add("cursor", info.cursor())
          .Add("digest", info.digest())
          .Add("committed", FormatUtc(info.committed_unix_ms()))
          .Add("logical_bytes", info.logical_bytes())
          .Add("stored_bytes", info.stored_bytes())
          .Add("blob_count", info.blob_count())
          .Add("nan_count", info.nan_count())
          .Add("inf_count", info.inf_count())
          .Add("healthy", info.healthy())
          .Add("damaged", info.damaged())
          .Add("damage", If(info.damaged(), info.damage()))
          .Add("verified", If(info.has_verified_unix_ms(), FormatUtc(info.verified_unix_ms())))
          .Add("marked_bad", info.marked_bad())
          .Add("superseded", info.superseded())
          .Add("lossy", info.lossy())
          .Add("identical_to", If(!info.identical_to().empty(), info.identical_to()))
          .Add("tags", info.tags())
          .Add("metrics", metrics)
          .Add("new_inf_in", unless_empty(info.new_inf_in()))
          .Add("host", unless_empty(origin.host()))
          .Add("user", unless_empty(origin.user()))
          .Add("world_size", If(origin.world_size() > 0, origin.world_size()))
          .Add("parent", unless_empty(origin.parent()))
          .Add("parent_id", unless_empty(origin.parent_id()))
          .Add("notes", notes);
  if (!info.has_in_trash()) return object;
  return object.Add("deleted", FormatUtc(info.in_trash().removed_unix_ms()))
      .Add("reason", info.in_trash().reason())
      .Add("seconds_left", info.in_trash().seconds_left());
}

JsonObject& AddUsage(JsonObject& object, const v1::Usage& usage) {
  return object.Add("checkpoint_count", usage.checkpoint_count())
      .Add("logical_bytes", usage.logical_bytes())
      .Add("stored_bytes", usage.stored_bytes())
      .Add("reserved_bytes", usage.reserved_bytes())
      .Add("reclaimable_bytes", usage.reclaimable_bytes())
      .Add("trash_count", usage.trash_count())
      .Add("trash_bytes", usage.trash_bytes());
}

JsonObject ToJson(const v1::ProjectUsage& project) {
  return AddUsage(JsonObject().Add("project", project.project()), project.usage())
      .Add("quota_bytes", If(project.has_quota_bytes(), project.quota_bytes()))
      .Add("available_bytes", project.available_bytes())
      .Add("limited_by", project.limited_by())
      .Add("seconds_until_full", If(project.has_seconds_until_full(), project.seconds_until_full()))
      .Add("compress", project.compress())
      .Add("delta", project.delta());
}

JsonObject ToJson(const Entry& entry) {
  return JsonObject()
      .Add("name", entry.name)
      .Add("dtype", InfoOf(entry.dtype).name)
      .Add("shape", entry.shape)
      .Add("logical_bytes", entry.bytes);
}

std::string JoinRemarks(std::vector<std::string> remarks) {
  std::erase(remarks, "");
  return absl::StrJoin(remarks, ", ");
}

std::string FormatNonFinite(uint64_t nan_count, uint64_t inf_count) {
  return JoinRemarks({nan_count == 0 ? "" : fmt::format("{} NaN", nan_count),
                      inf_count == 0 ? "" : fmt::format("{} Inf", inf_count)});
}

std::string Remarks(const v1::CheckpointInfo& info) {
  return JoinRemarks({
      info.damaged() ? "DAMAGED" : "",
      FormatNonFinite(info.nan_count(), info.inf_count()),
      info.new_inf_in().empty() ? "" : "new Inf in " + info.new_inf_in(),
      info.marked_bad() ? "marked bad" : "",
      info.superseded() ? "superseded" : "",
      info.lossy() ? "lossy" : "",
      info.identical_to().empty()
          ? ""
          : "identical to " + info.identical_to().substr(info.identical_to().find('@')),
  });
}

std::string FormatTags(const v1::CheckpointInfo& info) { return absl::StrJoin(info.tags(), ", "); }

std::string FormatMetrics(const v1::CheckpointInfo& info) {
  return absl::StrJoin(info.metrics(), " ", [](std::string* out, const v1::Metric& metric) {
    *out += fmt::format("{}={:.6g}", metric.name(), metric.value());
  });
}

std::string FormatType(const Entry& entry) {
  if (entry.dtype == v1::DTYPE_OPAQUE) return FormatExactSize(entry.bytes);
  return fmt::format("{} {}", InfoOf(entry.dtype).name, FormatShape(entry.shape));
}

std::string FormatTime(int64_t unix_ms) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::FromUnixMillis(unix_ms),
                          absl::LocalTimeZone());
}

}  // namespace tensorkeep::cli
