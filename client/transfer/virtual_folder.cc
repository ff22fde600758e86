#include "client/transfer/virtual_folder.h"

#include "client/transfer/pull/recipe.h"
#include "core/base/text.h"

namespace tensorkeep {

StatusOr<std::unique_ptr<VirtualFolder>> VirtualFolder::Of(std::unique_ptr<Checkpoint> checkpoint,
                                                           const OutputOptions& options) {
  StatusOr<Recipe> recipe = MakeServedRecipe(*checkpoint, options);
  if (const Status& error = recipe.status(); !error.ok()) {
    // The new status drops any remedy, which would name an option of a pull.
    const bool is_refusal = absl::IsInvalidArgument(error) || absl::IsNotFound(error);
    return Error(is_refusal ? StatusCode::kFailedPrecondition : error.code(), "{}: {}",
                 checkpoint->info().name(), MessageOf(error));
  }
  std::unique_ptr<VirtualFolder> folder(new VirtualFolder());
  for (OutputFile& made : recipe->files) {
    if (!made.file.directory())
      folder->files_.try_emplace(made.file.path(), *checkpoint, std::move(made.output));
  }
  folder->notes_ = std::move(recipe->notes);
  folder->checkpoint_ = std::move(checkpoint);
  return folder;
}

StatusOr<const OutputReader*> VirtualFolder::Find(std::string_view path) const {
  if (const auto found = files_.find(path); found != files_.end()) return &found->second;
  return NotFound("{} has no file {}{}", info().name(), Quoted(path),
                  notes_.empty() ? "" : "; " + notes_[0]);
}

}  // namespace tensorkeep
