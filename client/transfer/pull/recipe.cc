#include "client/transfer/pull/recipe.h"

#include <algorithm>
#include <set>

#include "client/formats/safetensors/safetensors.h"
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
  explicit FormatChooser(const Planning& planning)
      : planning_(planning),
        main_format_(planning.manifest.folder() || planning.pushed_files.empty()
                         ? nullptr
                         : formats::FormatNamed(planning.pushed_files[0]->file().format())) {}

  // Null if neither the options nor the path ask for one.
  StatusOr<const Format*> AskedFormat() const {
    if (!planning_.options.format.empty()) {
      if (const Format* format = formats::FormatNamed(planning_.options.format)) return format;
      return Invalid("there is no format {}; new files can be: {}",
                     Quoted(planning_.options.format), formats::ComposableFormatNames());
    }
    if (main_format_ != nullptr && main_format_->HasExtensionOf(planning_.path))
      return main_format_;
    const bool keeps_extension =
        !planning_.manifest.folder() && !planning_.pushed_files.empty() &&
        Path(planning_.pushed_files[0]->file().path()).extension() == planning_.path.extension();
    // A name may have misled at the push, too.
    const Format* format = formats::FormatOfExtension(planning_.path);
    return keeps_extension && (planning_.WantsSourceOrder() || main_format_ == nullptr ||
                               format == nullptr || !format->owns_extensions)
               ? nullptr
               : format;
  }

  bool KeepsFiles(const Format* asked) const {
    if (planning_.pushed_files.empty() || !planning_.options.only.empty() ||
        !planning_.options.strip_prefix.empty() || planning_.options.max_shard_bytes != 0)
      return false;
    if (planning_.manifest.folder()) {
      const auto is_asked = [&](const PushedFilePtr& pushed) {
        return pushed->file().blob_count() == 0 || pushed->file().format() == asked->name;
      };
      return asked == nullptr ||
             (planning_.MayBeFolder() && std::ranges::all_of(planning_.pushed_files, is_asked));
    }
    // The parts of a set find one another by their names, so under another they are joined.
    const bool joins = planning_.pushed_files.size() > 1 && main_format_ != nullptr &&
                       main_format_->compose != nullptr && !planning_.WantsSourceOrder() &&
                       !planning_.MayBeFolder() &&
                       planning_.path.filename() != planning_.pushed_files[0]->file().path();
    return (asked == nullptr || asked == main_format_) && !planning_.Casts() && !joins;
  }

  StatusOr<const Format*> NewFormat(const Format* asked) const {
    if (asked == nullptr && planning_.manifest.folder() && !planning_.options.only.empty() &&
        planning_.options.max_shard_bytes == 0)
      return Invalid(
          "a part of a folder goes into one file; give a path such as part.safetensors, or use "
          "`cat` for a file that is not tensors");
    const Format* format = planning_.options.format.empty() ? ComposableFormOf(asked) : asked;
    if (asked == nullptr && planning_.options.max_shard_bytes == 0)
      format = ComposableFormOf(main_format_);
    if (asked == nullptr && format == nullptr) format = &formats::safetensors::kFormat;
    if (format == nullptr || format->compose == nullptr) {
      return Invalid(
          "{} files cannot be written anew, only rebuilt whole where one was pushed; new files can "
          "be: {}",
          asked->name, formats::ComposableFormatNames());
    }
    if (planning_.options.max_shard_bytes != 0 && format != &formats::safetensors::kFormat)
      return Invalid("only safetensors is written in shards");
    return format;
  }

 private:
  const Planning& planning_;
  // Of a checkpoint that was pushed as one file; null for any other, and for an opaque file.
  const Format* const main_format_;
};

// Integers are never meant by a cast, but a user may expect it to change these.
void NoteDtypesNotCast(Planning& planning) {
  std::set<v1::Dtype> kept;
  for (const OutputFile& file : planning.plan.files) {
    for (const formats::Values& values : file.output.values()) kept.insert(values.dtype());
  }
  for (const v1::Dtype dtype : kept) {
    using enum DtypeInfo::Kind;
    const DtypeInfo& info = InfoOf(dtype);
    if (!IsCastable(dtype) && (info.kind == kFloat || info.kind == kComplex ||
                               info.kind == kPacked || info.kind == kBlock))
      planning.Note(fmt::format("tensors of {} cannot be cast, and keep their type", info.name));
  }
}

}  // namespace

StatusOr<OutputPlan> PlanOutput(const Source& source, const Path& path,
                                const OutputOptions& options) {
  Planning planning(source, path, options);
  if (planning.Casts() && !IsCastable(options.cast))
    return Invalid("tensors can be cast only to real floating-point types");
  const FormatChooser chooser(planning);
  TK_ASSIGN_OR_RETURN(const Format* asked, chooser.AskedFormat());
  if (chooser.KeepsFiles(asked)) {
    TK_RETURN_IF_ERROR(PlanRebuild(planning, options.format.empty() ? nullptr : asked));
  } else {
    TK_ASSIGN_OR_RETURN(const Format* format, chooser.NewFormat(asked));
    TK_RETURN_IF_ERROR(PlanNewFiles(planning, *format));
  }
  TK_RETURN_IF_ERROR(planning.AccountForUnconverted());
  if (planning.Casts()) NoteDtypesNotCast(planning);
  return std::move(planning.plan);
}

}  // namespace tensorkeep
