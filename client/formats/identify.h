// Telling what a file is: by its content and, only to explain a failure, by its name.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats {

// The file of a distributed checkpoint that describes the others, and their extension.
inline constexpr std::string_view kDistributedMetadata = ".metadata";
inline constexpr std::string_view kDistributedData = ".distcp";

// Empty for a file in no known format, unless it is `required` to be in one or its name says that
// it should have been.
StatusOr<std::optional<Contents>> ReadContents(InputPtr input, const ParseContext& context,
                                               bool required);

}  // namespace tensorkeep::formats
