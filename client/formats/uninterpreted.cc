#include "client/formats/uninterpreted.h"

#include <algorithm>
#include <array>

namespace tensorkeep::formats {

bool MayHoldWeights(const v1::Uninterpreted& thing) {
  const std::string_view what = thing.what();
  if (what.starts_with(unread::kArrayOfType)) {
    // NumPy's letter for the kind follows a quote and a byte order mark. Strings and times are not
    // weights.
    const size_t kind = unread::kArrayOfType.size() + 2;
    return kind >= what.size() || std::string_view("USMm").find(what[kind]) == std::string::npos;
  }
  constexpr std::array kWeights = {
      unread::kRecordArray, unread::kPickledFloats, unread::kUnknownType, unread::kSegment,
      unread::kCompiled,    unread::kCustomObject,  unread::kFurther};
  return what.starts_with(unread::kGgmlType) || std::ranges::find(kWeights, what) != kWeights.end();
}

bool MayHoldArray(const v1::Uninterpreted& thing) {
  constexpr std::array kArrays = {unread::kArrayOfType, unread::kPickledNumpy,  unread::kQuantized,
                                  unread::kSparse,      unread::kWithoutValues, unread::kResultOf};
  return MayHoldWeights(thing) || std::ranges::any_of(kArrays, [&](std::string_view start) {
           return thing.what().starts_with(start);
         });
}

}  // namespace tensorkeep::formats
