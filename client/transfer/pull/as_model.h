// Laying a checkpoint out as the folder that Hugging Face's libraries load.
#pragma once

#include "client/transfer/pull/recipe_builder.h"

namespace tensorkeep {

// Adds one model's folder to the recipe; see OutputOptions::as_model.
Status AddModelFolder(RecipeBuilder& builder);

// Adds pushed files as they were, and a Trainer's folder or a saved state as a model. Where a state
// has several models, each gets a subfolder, unless OutputOptions::model names one of them.
Status AddServedFolder(RecipeBuilder& builder);

}  // namespace tensorkeep
