// Which of the things that a file lists as uninterpreted are arrays, or may be weights.
//
// Manifests store the descriptions below, so they must not be reworded.
#pragma once

#include <string_view>

#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats {

namespace unread {
// NumPy's code for the type follows, in double quotes.
inline constexpr std::string_view kArrayOfType = "an array of type ";
// ggml's number for the type follows.
inline constexpr std::string_view kGgmlType = "ggml type ";
inline constexpr std::string_view kRecordArray = "a record array";
inline constexpr std::string_view kPickledFloats = "a NumPy array of floats";
inline constexpr std::string_view kPickledNumpy = "a NumPy object";
inline constexpr std::string_view kQuantized = "a quantized tensor";
inline constexpr std::string_view kSparse = "a sparse tensor";
inline constexpr std::string_view kWithoutValues = "a tensor without values";
// The type of the operator follows.
inline constexpr std::string_view kResultOf = "the result of an operator ";
inline constexpr std::string_view kUnknownType = "a tensor of an unknown type";
inline constexpr std::string_view kSegment = "a segment of a tensor";
inline constexpr std::string_view kCompiled = "a compiled model, with any weights in it";
inline constexpr std::string_view kCustomObject = "a custom object, with any weights in it";
inline constexpr std::string_view kFurther = "further objects";
}  // namespace unread

// Whether the object may hold weights that lie in no blob, which a conversion would therefore miss.
bool MayHoldWeights(const v1::Uninterpreted& thing);

// Whether the thing is, or may hold, an array of any kind that has no name among the blobs and
// views.
bool MayHoldArray(const v1::Uninterpreted& thing);

}  // namespace tensorkeep::formats
