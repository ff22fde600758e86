// Converting a pushed folder into a new one: which files make its model, and what to call that.
#pragma once

#include <span>
#include <vector>

#include "client/formats/shard_index.h"
#include "client/transfer/pull/recipe_builder.h"

namespace tensorkeep {

// Removes from `candidates`, which has all of the folder, the files that go beside the new model,
// and returns those. They are the files without tensors, and those whose tensors are not the
// model's, such as an optimizer's. Refuses a folder in which no one model stands out, unless `only`
// chooses the tensors.
StatusOr<std::vector<formats::PushedFilePtr>> TakeFilesBesideModel(const RecipeBuilder& builder,
                                                                   Candidates& candidates);

// Returns the name under which the library that loaded `files` looks for them in `format`.
StatusOr<formats::ModelFileName> NameInFolder(const RecipeBuilder& builder,
                                              std::span<const v1::File* const> files,
                                              const formats::Format& format);

}  // namespace tensorkeep
