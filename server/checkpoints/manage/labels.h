// Changing what is said of committed checkpoints.
#pragma once

#include <string>

#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep::server {

StatusOr<v1::LabelResponse> Label(Store& store, const v1::LabelRequest& request);
StatusOr<v1::RollbackResponse> Rollback(Store& store, const v1::RollbackRequest& request);

Status SetMetrics(Transaction& tx, const std::string& checkpoint,
                  const google::protobuf::RepeatedPtrField<v1::Metric>& metrics);

}  // namespace tensorkeep::server
