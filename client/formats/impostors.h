// Files that end up under a model's name without being the model.
#pragma once

#include <optional>
#include <string_view>

namespace tensorkeep::formats {

struct Impostor {
  // What the file is and, where that is known, what to do about it. Completes "it is ...".
  std::string_view description;
  // Whether the file is surely the result of a failed download, such as an error page.
  bool failed_download = false;
};

std::optional<Impostor> FindImpostor(std::string_view head);

}  // namespace tensorkeep::formats
