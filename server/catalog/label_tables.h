// Tags and metrics: what can be said of a checkpoint after its commit.
#pragma once

#include <string>
#include <vector>

#include "server/catalog/checkpoint_table.h"

namespace tensorkeep::server {

struct MetricValue {
  std::string name;
  double value;
};

// Takes the tag from whichever checkpoint of the run has it.
void SetTag(Transaction& tx, const CheckpointRow& row, const std::string& tag);
void RemoveTag(Transaction& tx, const std::string& checkpoint, const std::string& tag);
std::vector<std::string> TagsOf(Transaction& tx, const std::string& checkpoint);

void SetMetric(Transaction& tx, const std::string& checkpoint, const MetricValue& metric);
std::vector<MetricValue> MetricsOf(Transaction& tx, const std::string& checkpoint);

void RemoveLabels(Transaction& tx, const std::string& checkpoint);

}  // namespace tensorkeep::server
