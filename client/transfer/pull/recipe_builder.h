// The two ways to recipe a pull, and what they share. MakeRecipe chooses between them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "client/formats/format.h"
#include "client/transfer/pull/conversion.h"
#include "client/transfer/pull/recipe.h"

namespace tensorkeep {

struct RecipeBuilder {
  RecipeBuilder(const Source& from, const Path& to, const OutputOptions& given);

  bool Casts() const { return options.cast != v1::DTYPE_UNSPECIFIED; }
  bool WantsSourceOrder() const { return options.order == v1::BYTE_ORDER_UNSPECIFIED; }
  bool AsksForOrder() const {
    return !WantsSourceOrder() && (options.order_is_asked || options.order != kNativeOrder);
  }
  // The path has no format's extension. A version such as 3.1 is none.
  bool MayBeFolder() const { return !path.empty() && formats::FormatOfExtension(path) == nullptr; }

  // The order to write in, for what came from these files.
  v1::ByteOrder OrderFor(std::span<const formats::PushedFilePtr> files) const;
  Candidates AllCandidates() const;

  // Each note is given once.
  void Note(std::string note);
  void NoteIfAlwaysLittle(const formats::Format& format, v1::ByteOrder file_order);

  // Records weights that the pull copies, although the user asked to convert them to `goal`.
  void LeaveUnconverted(std::string description, std::string_view goal);
  // Records weights that stay in the other byte order. If the user did not ask for the order, this
  // only adds a note.
  void LeaveInOtherOrder(std::string description);
  // Refuses the pull if any weights were recorded. With `lossy` or `only`, lists them instead.
  Status AccountForUnconverted();

  const Source& source;
  const v1::Manifest& manifest;
  const Path& path;
  const OutputOptions& options;
  const std::vector<formats::PushedFilePtr> pushed_files;
  Recipe recipe;
  // The descriptions of weights, by the goal of the conversion that was asked for.
  std::map<std::string, std::vector<std::string>> unconverted;
};

// The format itself or, for an older form of PyTorch's, the current one. Null if there is none.
const formats::Format* ComposableFormOf(const formats::Format* format);

// The files as they were pushed, but for their byte order and any cast. `asked` is null, or the
// format that the weights are to have.
Status AddAllReassembled(RecipeBuilder& builder, const formats::Format* asked);

// Adds some of the pushed files to the recipe, as AddAllReassembled does with all.
Status AddReassembled(RecipeBuilder& builder, std::span<const formats::PushedFilePtr> files,
                      const formats::Format* asked);

// All tensors go into one new file, or its shards. A folder's other files go beside it, unless the
// path names that one file.
Status AddNewFiles(RecipeBuilder& builder, const formats::Format& format);

}  // namespace tensorkeep
