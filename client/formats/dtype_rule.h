// The user's word on the dtypes of arrays whose files give only the size of an element.
#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats {

struct DtypeRule {
  // Over the names of arrays.
  std::string glob;
  v1::Dtype dtype;

  // From "DTYPE", which is for all names, or "GLOB=DTYPE".
  static StatusOr<DtypeRule> Parse(std::string_view text);
};

}  // namespace tensorkeep::formats
