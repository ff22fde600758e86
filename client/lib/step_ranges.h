// Names whose version is a range of steps, as in team/llama@100..900.
#pragma once

#include <optional>
#include <string>

#include "client/lib/client.h"
#include "core/manifest/name.h"

namespace tensorkeep {

// Returns the range that the name has as its version, if any. A tag can look like a range, so this
// asks the server whether a checkpoint has that tag: in the trash, if `in_trash`.
StatusOr<std::optional<StepRange>> StepsNamedBy(const Client& client, const std::string& name,
                                                bool in_trash);

// Undeletes each checkpoint at these steps of the request's run, and merges the responses. After an
// error, those that came back stay.
StatusOr<v1::UndeleteResponse> UndeleteSteps(const Client& client,
                                             const v1::UndeleteRequest& request, StepRange steps);

// Merges the response of one more Undelete into `all`.
void AddUndeleted(v1::UndeleteResponse one, v1::UndeleteResponse& all);

}  // namespace tensorkeep
