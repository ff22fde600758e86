// Telling which of the files that Tensorkeep does not read may hold weights.
#pragma once

#include <optional>
#include <string_view>

#include "core/os/os.h"

namespace tensorkeep::formats {

// In the next two functions, `head` is the first kHeadBytes of the file, or all of a shorter one,
// and the result completes "it is ...".

// Returns what the file is, if its content or its name is that of another library's weights.
std::optional<std::string_view> NameForeignWeights(const Path& path, std::string_view head);

// Like NameForeignWeights, but also describes any file of an unknown kind. Returns nullopt only for
// text and for files that hold no weights, such as images and tokenizers. `path` is relative to the
// folder.
std::optional<std::string_view> DescribePossibleWeights(const Path& path, std::string_view head);

// Whether the file is a protobuf that begins with a version and a message, as the models of
// TensorFlow and Core ML do. An ONNX model has the name of its producer in place of that message.
bool IsVersionAndMessage(std::string_view head);

// Whether a path has a part that starts with a dot, such as .git or a download cache.
bool IsHidden(std::string_view relative_path);

}  // namespace tensorkeep::formats
