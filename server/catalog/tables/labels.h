// The tags, metrics and notes of checkpoints.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/catalog/tables/checkpoints.h"

namespace tensorkeep::server {

struct MetricValue {
  std::string name;
  double value;
};

// Gives the tag to `row`, taking it from any other checkpoint of the run.
void SetTag(Transaction& tx, const CheckpointRow& row, const std::string& tag);
void RemoveTag(Transaction& tx, const std::string& checkpoint, const std::string& tag);
std::vector<std::string> TagsOf(Transaction& tx, const std::string& checkpoint);

// The names (PROJECT/RUN) of the runs that have a tag with `part` in it, ignoring case. `part` is
// in lower case.
std::vector<std::string> ListRunsWithTagLike(Transaction& tx, const std::string& part);

// The ids of the run's checkpoints that have a tag.
std::vector<std::string> ListTagged(Transaction& tx, const Name& run);

// Removes the tag, and records it as a former tag so that undeleting the checkpoint can restore it.
void RetireTag(Transaction& tx, const std::string& checkpoint, const std::string& tag);
std::vector<std::string> FormerTagsOf(Transaction& tx, const std::string& checkpoint);
void ForgetFormerTags(Transaction& tx, const std::string& checkpoint);

// Uploads have metrics and notes too, so changing them does not queue a journal entry. For a
// committed checkpoint, the caller must also update its row or call NoteChangeOf.
void SetMetric(Transaction& tx, const std::string& checkpoint, const MetricValue& metric);
std::vector<MetricValue> MetricsOf(Transaction& tx, const std::string& checkpoint);
// The same, as messages.
using MetricMessages = google::protobuf::RepeatedPtrField<v1::Metric>;
MetricMessages MetricMessagesOf(Transaction& tx, const std::string& checkpoint);
// The metrics of all the run's checkpoints that have any, by the checkpoint's id.
std::map<std::string, MetricMessages> MetricsInRun(Transaction& tx, const Name& run);
// One metric's values in a run, by the checkpoint's id.
std::map<std::string, double> MetricInRun(Transaction& tx, const Name& run,
                                          const std::string& metric);

struct NoteRow {
  std::string name;
  std::string value;
  static auto Columns() {
    using Row = NoteRow;
    return std::tuple(TK_COLUMN(name), TK_COLUMN(value));
  }
};
void SetNote(Transaction& tx, const std::string& checkpoint, const NoteRow& note);
std::vector<NoteRow> NotesOf(Transaction& tx, const std::string& checkpoint);

void RemoveMetricsAndNotes(Transaction& tx, const std::string& checkpoint);

}  // namespace tensorkeep::server
