// Checking the labels and the origin that a caller gives, and storing them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/catalog/transaction.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::server {

// `what` is a plural, such as "tags".
Status CheckLabelCount(std::string_view what, uint64_t count);

// Validates and stores the metrics. Each replaces any earlier metric of the same name.
Status SetMetrics(Transaction& tx, const std::string& checkpoint,
                  const google::protobuf::RepeatedPtrField<v1::Metric>& metrics);

Status CheckOrigin(const v1::Origin& origin);
// Accepts an empty id, which means that the caller is not a job.
Status CheckJobId(const std::string& id);

// Returns a name such as "ada@node3", for messages.
std::string DescribeWriter(const std::string& user, const std::string& host);

}  // namespace tensorkeep::server
