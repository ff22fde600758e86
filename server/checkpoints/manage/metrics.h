// A run's metrics over time, including those of checkpoints that have been removed.
#pragma once

#include <vector>

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/watch.pb.h"

namespace tensorkeep::server {

// Returns a point for each checkpoint that has metrics, in the order in which their saves began.
StatusOr<std::vector<v1::MetricPoint>> MetricPointsOf(Store& store, const Name& run);

Status ListMetrics(Store& store, const v1::ListMetricsRequest& request,
                   Reply<v1::ListMetricsResponse> reply);

}  // namespace tensorkeep::server
