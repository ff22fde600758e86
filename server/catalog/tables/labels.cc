#include "server/catalog/tables/labels.h"

#include <bit>

#include "server/catalog/tables/revisions.h"

namespace tensorkeep::server {
namespace {

struct NamedBits {
  std::string name;
  int64_t bits = 0;
  static auto Columns() {
    using Row = NamedBits;
    return std::tuple(TK_COLUMN(name), Column("value_bits", &Row::bits));
  }
};

void AddMessage(const MetricValue& value, MetricMessages& messages) {
  v1::Metric& metric = *messages.Add();
  metric.set_name(value.name);
  metric.set_value(value.value);
}

}  // namespace

void SetTag(Transaction& tx, const CheckpointRow& row, const std::string& tag) {
  const std::optional<std::string> holder = tx.First<std::string>(
      "DELETE FROM tags WHERE project = $1 AND run = $2 AND tag = $3 RETURNING checkpoint",
      row.project, row.run, tag);
  if (holder) tx.NoteChange(CheckpointSubject(*holder));
  tx.Run("INSERT INTO tags (project, run, tag, checkpoint) VALUES ($1, $2, $3, $4)", row.project,
         row.run, tag, row.id);
  tx.NoteChange(CheckpointSubject(row.id));
}

void RemoveTag(Transaction& tx, const std::string& checkpoint, const std::string& tag) {
  tx.Run("DELETE FROM tags WHERE checkpoint = $1 AND tag = $2", checkpoint, tag);
  tx.NoteChange(CheckpointSubject(checkpoint));
}

std::vector<std::string> TagsOf(Transaction& tx, const std::string& checkpoint) {
  return tx.All<std::string>("SELECT tag FROM tags WHERE checkpoint = $1 ORDER BY tag", checkpoint);
}

std::vector<std::string> ListTagged(Transaction& tx, const Name& run) {
  return tx.All<std::string>("SELECT checkpoint FROM tags WHERE project = $1 AND run = $2",
                             run.project, run.run);
}

std::vector<std::string> ListRunsWithTagLike(Transaction& tx, const std::string& part) {
  // Unlike LIKE, this gives no character a special meaning.
  return tx.All<std::string>(
      "SELECT DISTINCT project || '/' || run FROM tags WHERE REPLACE(LOWER(tag), $1, '') <> "
      "LOWER(tag)",
      part);
}

void RetireTag(Transaction& tx, const std::string& checkpoint, const std::string& tag) {
  RemoveTag(tx, checkpoint, tag);
  tx.Run("INSERT INTO former_tags (checkpoint, tag) VALUES ($1, $2) ON CONFLICT DO NOTHING",
         checkpoint, tag);
}

std::vector<std::string> FormerTagsOf(Transaction& tx, const std::string& checkpoint) {
  return tx.All<std::string>("SELECT tag FROM former_tags WHERE checkpoint = $1 ORDER BY tag",
                             checkpoint);
}

void ForgetFormerTags(Transaction& tx, const std::string& checkpoint) {
  tx.Run("DELETE FROM former_tags WHERE checkpoint = $1", checkpoint);
  tx.NoteChange(CheckpointSubject(checkpoint));
}

// Values are kept as their bits, since SQLite would turn a NaN into NULL.
void SetMetric(Transaction& tx, const std::string& checkpoint, const MetricValue& metric) {
  tx.Run(
      "INSERT INTO metrics (checkpoint, name, value_bits) VALUES ($1, $2, $3) ON CONFLICT "
      "(checkpoint, name) DO UPDATE SET "
      "value_bits = $3",
      checkpoint, metric.name, std::bit_cast<int64_t>(metric.value));
}

std::vector<MetricValue> MetricsOf(Transaction& tx, const std::string& checkpoint) {
  std::vector<MetricValue> metrics;
  for (NamedBits& row :
       tx.All<NamedBits>("SELECT name, value_bits FROM metrics WHERE checkpoint = $1 ORDER BY name",
                         checkpoint)) {
    metrics.push_back({std::move(row.name), std::bit_cast<double>(row.bits)});
  }
  return metrics;
}

MetricMessages MetricMessagesOf(Transaction& tx, const std::string& checkpoint) {
  MetricMessages messages;
  for (const MetricValue& value : MetricsOf(tx, checkpoint)) AddMessage(value, messages);
  return messages;
}

std::map<std::string, MetricMessages> MetricsInRun(Transaction& tx, const Name& run) {
  struct OfCheckpoint {
    std::string id;
    std::string name;
    int64_t value_bits = 0;
    static auto Columns() {
      using Row = OfCheckpoint;
      return std::tuple(TK_COLUMN(id), TK_COLUMN(name), TK_COLUMN(value_bits));
    }
  };
  std::map<std::string, MetricMessages> by_checkpoint;
  for (const OfCheckpoint& row : tx.All<OfCheckpoint>(
           "SELECT id, name, value_bits FROM checkpoints JOIN metrics ON checkpoint = id "
           "WHERE project = $1 AND run = $2 ORDER BY name",
           run.project, run.run))
    AddMessage({row.name, std::bit_cast<double>(row.value_bits)}, by_checkpoint[row.id]);
  return by_checkpoint;
}

std::map<std::string, double> MetricInRun(Transaction& tx, const Name& run,
                                          const std::string& metric) {
  std::map<std::string, double> values;
  for (NamedBits& row : tx.All<NamedBits>(
           "SELECT id AS name, value_bits FROM checkpoints JOIN metrics ON checkpoint = id "
           "WHERE project = $1 AND run = $2 AND metrics.name = $3",
           run.project, run.run, metric)) {
    values[row.name] = std::bit_cast<double>(row.bits);
  }
  return values;
}

void SetNote(Transaction& tx, const std::string& checkpoint, const NoteRow& note) {
  tx.Run(
      "INSERT INTO notes (checkpoint, name, value) VALUES ($1, $2, $3) ON CONFLICT (checkpoint, "
      "name) DO UPDATE SET value = "
      "$3",
      checkpoint, note.name, note.value);
}

std::vector<NoteRow> NotesOf(Transaction& tx, const std::string& checkpoint) {
  return tx.All<NoteRow>("SELECT name, value FROM notes WHERE checkpoint = $1 ORDER BY name",
                         checkpoint);
}

void RemoveMetricsAndNotes(Transaction& tx, const std::string& checkpoint) {
  tx.Run("DELETE FROM metrics WHERE checkpoint = $1", checkpoint);
  tx.Run("DELETE FROM notes WHERE checkpoint = $1", checkpoint);
}

}  // namespace tensorkeep::server
