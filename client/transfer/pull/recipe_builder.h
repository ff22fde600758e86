// The two ways to make a pull's recipe, reassembling the pushed files and composing new ones, and
// the state that they share. MakeRecipe chooses between them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "client/formats/format.h"
#include "client/formats/shard_index.h"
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
  // Whether the path may name a folder: it has no format's extension. A version such as 3.1 is not
  // one.
  bool MayBeFolder() const { return !path.empty() && formats::FormatOfExtension(path) == nullptr; }

  // Returns the byte order in which to write the values that came from `files`.
  v1::ByteOrder OrderFor(std::span<const formats::PushedFilePtr> files) const;
  Candidates AllCandidates() const;

  // Adds a note to the recipe, unless it is already there.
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
  // What to suggest if those weights make the pull fail.
  Remedy remedy = Remedy::kCopyUnconverted;
};

// Returns the format in which a file of `format` is composed anew: the format itself or, for an
// older PyTorch format, the current one. Returns null if there is none.
const formats::Format* ComposableFormOf(const formats::Format* format);

// Adds all pushed files to the recipe, unchanged except for their byte order and any cast. `asked`
// is the format that the user wants the weights in, or null.
Status AddAllReassembled(RecipeBuilder& builder, const formats::Format* asked);

// Adds some of the pushed files to the recipe, as AddAllReassembled does with all.
Status AddReassembled(RecipeBuilder& builder, std::span<const formats::PushedFilePtr> files,
                      const formats::Format* asked);

// Adds a new file to `folder` or, if its tensors exceed `max_shard_bytes` and that is not 0, its
// shards and their index.
Status AddShards(RecipeBuilder& builder, const formats::Format& format,
                 const formats::Composition& whole, const Path& folder,
                 const formats::ModelFileName& name, uint64_t max_shard_bytes);

// Adds one new file, or its shards, that holds all tensors. A folder's other files go beside it,
// unless the path names that one file.
Status AddNewFiles(RecipeBuilder& builder, const formats::Format& format);

}  // namespace tensorkeep
