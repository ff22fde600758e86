// Retention policies in words, for the command line's output and Python's warnings.
#pragma once

#include <string>

#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep {

// Completes "it keeps ...".
std::string DescribePolicy(const v1::RetentionPolicy& policy);

}  // namespace tensorkeep
