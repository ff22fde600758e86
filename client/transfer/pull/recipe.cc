#include "client/transfer/pull/recipe.h"

#include <algorithm>
#include <set>

#include "client/formats/safetensors/safetensors.h"
#include "client/transfer/pull/as_model.h"
#include "client/transfer/pull/recipe_builder.h"
#include "core/base/text.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {
namespace {

using formats::Format;
using formats::PushedFilePtr;

class FormatChooser {
 public:
  explicit FormatChooser(const RecipeBuilder& builder)
      : builder_(builder),
        main_format_(builder.manifest.folder() || builder.pushed_files.empty()
                         ? nullptr
                         : formats::FormatNamed(builder.pushed_files[0]->file().format())) {}

  // Returns the format that the options or the path's extension ask for, or null if neither does.
  StatusOr<const Format*> AskedFormat() const {
    if (!builder_.options.format.empty()) {
      if (const Format* format = formats::FormatNamed(builder_.options.format)) return format;
      return Invalid("there is no format {}; new files can be: {}", Quoted(builder_.options.format),
                     formats::ComposableFormatNames());
    }
    if (main_format_ != nullptr && main_format_->HasExtensionOf(builder_.path)) return main_format_;
    const bool keeps_extension =
        !builder_.manifest.folder() && !builder_.pushed_files.empty() &&
        Path(builder_.pushed_files[0]->file().path()).extension() == builder_.path.extension();
    // The pushed file's extension may not have matched its format either, so keeping that extension
    // does not always ask for a conversion.
    const Format* format = formats::FormatOfExtension(builder_.path);
    return keeps_extension && (builder_.WantsSourceOrder() || main_format_ == nullptr ||
                               format == nullptr || !format->owns_extensions)
               ? nullptr
               : format;
  }

  bool KeepsFiles(const Format* asked) const {
    if (builder_.pushed_files.empty() || !builder_.options.only.empty() ||
        !builder_.options.strip_prefix.empty() || builder_.options.max_shard_bytes != 0)
      return false;
    if (builder_.manifest.folder()) {
      const auto is_asked = [&](const PushedFilePtr& pushed) {
        return pushed->file().blob_count() == 0 || pushed->file().format() == asked->name;
      };
      return asked == nullptr ||
             (builder_.MayBeFolder() && std::ranges::all_of(builder_.pushed_files, is_asked));
    }
    // The files of a set find one another by name, so a pull under another name joins them into
    // one.
    const bool joins = builder_.pushed_files.size() > 1 && main_format_ != nullptr &&
                       main_format_->compose != nullptr && !builder_.WantsSourceOrder() &&
                       !builder_.MayBeFolder() &&
                       builder_.path.filename() != builder_.pushed_files[0]->file().path();
    return (asked == nullptr || asked == main_format_) && !builder_.Casts() && !joins;
  }

  StatusOr<const Format*> NewFormat(const Format* asked) const {
    if (asked == nullptr && builder_.manifest.folder() && !builder_.options.only.empty() &&
        builder_.options.max_shard_bytes == 0)
      return Invalid(
          "a part of a folder goes into one file; give a path such as part.safetensors, or use "
          "`cat` for a file that is not tensors");
    const Format* format = builder_.options.format.empty() ? ComposableFormOf(asked) : asked;
    if (asked == nullptr && builder_.options.max_shard_bytes == 0)
      format = ComposableFormOf(main_format_);
    if (asked == nullptr && format == nullptr) format = &formats::safetensors::kFormat;
    if (format == nullptr || format->compose == nullptr) {
      return Invalid(
          "{} files cannot be written anew, only reassembled whole where one was pushed; new files "
          "can "
          "be: {}",
          asked->name, formats::ComposableFormatNames());
    }
    if (builder_.options.max_shard_bytes != 0 && format != &formats::safetensors::kFormat)
      return Invalid("only safetensors is written in shards");
    return format;
  }

 private:
  const RecipeBuilder& builder_;
  // The format of a checkpoint that was pushed as one file. Null for any other, and for an opaque
  // file.
  const Format* const main_format_;
};

// Adds a note for each float, complex, packed or quantized dtype that the cast leaves unchanged.
// Integers get none, since no user expects a cast to change them.
void NoteDtypesNotCast(RecipeBuilder& builder) {
  std::set<v1::Dtype> kept;
  for (const OutputFile& file : builder.recipe.files) {
    for (const formats::Values& values : file.output.values()) kept.insert(values.dtype());
  }
  for (const v1::Dtype dtype : kept) {
    using enum DtypeInfo::Kind;
    const DtypeInfo& info = InfoOf(dtype);
    if (!IsCastable(dtype) && (info.kind == kFloat || info.kind == kComplex ||
                               info.kind == kPacked || info.kind == kBlock))
      builder.Note(fmt::format("tensors of {} cannot be cast, and keep their type", info.name));
  }
}

Status AddAskedFiles(RecipeBuilder& builder) {
  const FormatChooser chooser(builder);
  TK_ASSIGN_OR_RETURN(const Format* asked, chooser.AskedFormat());
  if (chooser.KeepsFiles(asked))
    return AddAllReassembled(builder, builder.options.format.empty() ? nullptr : asked);
  TK_ASSIGN_OR_RETURN(const Format* format, chooser.NewFormat(asked));
  return AddNewFiles(builder, *format);
}

StatusOr<Recipe> BuildRecipe(const Source& source, const Path& path, const OutputOptions& options,
                             Status (*add_files)(RecipeBuilder&)) {
  RecipeBuilder builder(source, path, options);
  if (builder.Casts() && !IsCastable(options.cast))
    return Invalid("tensors can be cast only to real floating-point types");
  TK_RETURN_IF_ERROR(add_files(builder));
  TK_RETURN_IF_ERROR(builder.AccountForUnconverted());
  if (builder.Casts()) NoteDtypesNotCast(builder);
  return std::move(builder.recipe);
}

}  // namespace

StatusOr<Recipe> MakeRecipe(const Source& source, const Path& path, const OutputOptions& options) {
  return BuildRecipe(source, path, options, options.as_model ? AddModelFolder : AddAskedFiles);
}

StatusOr<Recipe> MakeServedRecipe(const Source& source, const OutputOptions& options) {
  return BuildRecipe(source, "", options, AddServedFolder);
}

}  // namespace tensorkeep
