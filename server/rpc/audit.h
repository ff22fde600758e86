// The calls that leave a line in the audit log, whether they succeed or not.
#pragma once

#include <optional>
#include <string>

#include <google/protobuf/message.h>

namespace tensorkeep::server {

// What the request asks for, such as `delete "team/llama@7"`. Empty if it is not one to audit.
std::optional<std::string> DescribeForAudit(const google::protobuf::Message& request);

}  // namespace tensorkeep::server
