// Converting a pushed folder into a new one: which files make its model, and what to call that.
#pragma once

#include <span>
#include <vector>

#include "client/formats/shard_index.h"
#include "client/transfer/pull/recipe_builder.h"

namespace tensorkeep {

// `candidates` must hold the whole folder. Removes the files that are copied beside the new model,
// and returns them: the files without tensors, and those whose tensors are not the model's, such as
// an optimizer's. Refuses a folder with no clear main model, unless `only` chooses the tensors.
StatusOr<std::vector<formats::PushedFilePtr>> TakeFilesBesideModel(const RecipeBuilder& builder,
                                                                   Candidates& candidates);

// Returns the name under which the library that loaded `files` looks for them in `format`.
StatusOr<formats::ModelFileName> NameInFolder(const RecipeBuilder& builder,
                                              std::span<const v1::File* const> files,
                                              const formats::Format& format);

}  // namespace tensorkeep
