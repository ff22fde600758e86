#include "server/catalog/label_tables.h"

#include <bit>

namespace tensorkeep::server {

void SetTag(Transaction& tx, const CheckpointRow& row, const std::string& tag) {
  tx.Run(
      "INSERT INTO tags VALUES ($1, $2, $3, $4) ON CONFLICT (project, run, tag) DO UPDATE SET "
      "checkpoint = $4",
      row.project, row.run, tag, row.id);
}

void RemoveTag(Transaction& tx, const std::string& checkpoint, const std::string& tag) {
  tx.Run("DELETE FROM tags WHERE checkpoint = $1 AND tag = $2", checkpoint, tag);
}

std::vector<std::string> TagsOf(Transaction& tx, const std::string& checkpoint) {
  return tx.All<std::string>("SELECT tag FROM tags WHERE checkpoint = $1 ORDER BY tag", checkpoint);
}

// Values are kept as their bits, since SQLite would turn a NaN into NULL.
void SetMetric(Transaction& tx, const std::string& checkpoint, const MetricValue& metric) {
  tx.Run(
      "INSERT INTO metrics VALUES ($1, $2, $3) ON CONFLICT (checkpoint, name) DO UPDATE SET "
      "value_bits = $3",
      checkpoint, metric.name, std::bit_cast<int64_t>(metric.value));
}

std::vector<MetricValue> MetricsOf(Transaction& tx, const std::string& checkpoint) {
  struct Row {
    std::string name;
    int64_t bits = 0;
    auto Columns() { return std::tie(name, bits); }
  };
  std::vector<MetricValue> metrics;
  for (Row& row :
       tx.All<Row>("SELECT name, value_bits FROM metrics WHERE checkpoint = $1 ORDER BY name",
                   checkpoint)) {
    metrics.push_back({std::move(row.name), std::bit_cast<double>(row.bits)});
  }
  return metrics;
}

void RemoveLabels(Transaction& tx, const std::string& checkpoint) {
  tx.Run("DELETE FROM tags WHERE checkpoint = $1", checkpoint);
  tx.Run("DELETE FROM metrics WHERE checkpoint = $1", checkpoint);
}

}  // namespace tensorkeep::server
