// The JSON with which the Hugging Face Hub describes a repository.
#pragma once

#include <string>

#include "client/gateway/repositories.h"

namespace tensorkeep {

std::string ModelInfoJson(const std::string& run, const Snapshot& snapshot);

// Lists what is in `folder`, which is "" for the root. Returns NOT_FOUND if there is no such
// folder.
StatusOr<std::string> TreeJson(const Snapshot& snapshot, const std::string& folder,
                               bool is_recursive);

// Lists the branch "main", and the run's tags.
StatusOr<std::string> RefsJson(const Client& client, const Repositories& repositories,
                               const std::string& run);

}  // namespace tensorkeep
