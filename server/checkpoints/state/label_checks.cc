#include "server/checkpoints/state/label_checks.h"

#include "core/base/limits.h"
#include "core/base/text.h"
#include "server/catalog/tables/labels.h"

namespace tensorkeep::server {
namespace {

Status CheckOptionalText(std::string_view what, const std::string& text, uint64_t most_bytes) {
  if (text.size() <= most_bytes && Printable(text) == text) return OkStatus();
  return Invalid("the {} {} must be at most {} bytes, without control characters", what,
                 Quoted(text), most_bytes);
}

}  // namespace

Status CheckLabelCount(std::string_view what, uint64_t count) {
  return count <= kMaxLabels ? OkStatus()
                             : Invalid("a checkpoint can have at most {} {}", kMaxLabels, what);
}

Status SetMetrics(Transaction& tx, const std::string& checkpoint,
                  const google::protobuf::RepeatedPtrField<v1::Metric>& metrics) {
  TK_RETURN_IF_ERROR(CheckLabelCount("metrics", metrics.size()));
  for (const v1::Metric& metric : metrics) {
    TK_RETURN_IF_ERROR(CheckLabel("metric name", metric.name()));
    SetMetric(tx, checkpoint, {metric.name(), metric.value()});
  }
  return CheckLabelCount("metrics", MetricsOf(tx, checkpoint).size());
}

Status CheckOrigin(const v1::Origin& origin) {
  TK_RETURN_IF_ERROR(CheckOptionalText("host", origin.host(), kMaxHostBytes));
  TK_RETURN_IF_ERROR(CheckOptionalText("user", origin.user(), kMaxHostBytes));
  TK_RETURN_IF_ERROR(CheckOptionalText("parent", origin.parent(), kMaxNameBytes));
  if (!origin.parent_id().empty() && !Hash::FromHex(origin.parent_id()))
    return Invalid("the parent's id {} is not 32 hex digits", Quoted(origin.parent_id()));

  TK_RETURN_IF_ERROR(CheckLabelCount("notes", origin.notes_size()));
  uint64_t bytes = 0;
  for (const v1::Origin::Note& note : origin.notes()) {
    TK_RETURN_IF_ERROR(CheckLabel("note name", note.name()));
    if (note.value().find('\0') != std::string::npos)
      return Invalid("the note {} holds a NUL", Quoted(note.name()));
    bytes += note.name().size() + note.value().size();
  }
  if (bytes <= kMaxNotesBytes) return OkStatus();
  return Invalid("the notes have {} bytes; the limit is {}", bytes, kMaxNotesBytes);
}

Status CheckJobId(const std::string& id) {
  return CheckOptionalText("job's id", id, kMaxWordBytes);
}

std::string DescribeWriter(const std::string& user, const std::string& host) {
  if (user.empty() && host.empty()) return "another client";
  return user.empty() || host.empty() ? user + host : user + "@" + host;
}

}  // namespace tensorkeep::server
