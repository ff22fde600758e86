// Files that end up under a model's name without being the model.
#pragma once

#include <optional>
#include <string_view>

namespace tensorkeep::formats {

struct Impostor {
  // What the file is and, where that is known, what to do about it. Completes "it is ...".
  std::string_view description;
  // Nobody would give such a file a model's name on purpose.
  bool failed_download = false;
};

std::optional<Impostor> FindImpostor(std::string_view head);

}  // namespace tensorkeep::formats
