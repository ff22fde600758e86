// Rules by which the user names the dtypes of arrays whose files give only the size of an element.
#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats {

struct DtypeRule {
  // A shell pattern over the names of arrays.
  std::string glob;
  v1::Dtype dtype;

  // Parses "GLOB=DTYPE", or "DTYPE" for a rule that matches every name.
  static StatusOr<DtypeRule> Parse(std::string_view text);
};

}  // namespace tensorkeep::formats
