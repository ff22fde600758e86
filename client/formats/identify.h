// Telling what a file is: by its content and, only to explain a failure, by its name.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats {

// The name of a distributed checkpoint's metadata file, and the extension of its data files.
inline constexpr std::string_view kDistributedMetadata = ".metadata";
inline constexpr std::string_view kDistributedData = ".distcp";

// Identifies and parses a file. Returns nullopt if it is in no known format. That is an error
// instead if `required` is set, or if the file's name shows that it is meant to be a model.
StatusOr<std::optional<Contents>> ReadContents(InputPtr input, const ParseContext& context,
                                               bool required);

}  // namespace tensorkeep::formats
