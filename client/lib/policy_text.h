// Retention policies in words, for the command line's output and Python's warnings.
#pragma once

#include <string>

#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep {

// Returns text that completes "it keeps ...", such as "the last 3, every multiple of 1000".
std::string DescribePolicy(const v1::RetentionPolicy& policy);

}  // namespace tensorkeep
