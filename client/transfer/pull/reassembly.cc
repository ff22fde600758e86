#include <algorithm>

#include "client/formats/torch/distributed/distributed.h"
#include "client/formats/uninterpreted.h"
#include "client/transfer/files/unread.h"
#include "client/transfer/pull/recipe_builder.h"
#include "core/base/text.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {
namespace {

using formats::Composition;
using formats::Format;
using formats::Output;
using formats::PushedFilePtr;

class Reassembler {
 public:
  Reassembler(RecipeBuilder& builder, const Format* asked) : builder_(builder), asked_(asked) {}

  Status Reassemble(std::span<const PushedFilePtr> files) {
    TK_RETURN_IF_ERROR(LeaveUnreadFiles(files));
    TK_ASSIGN_OR_RETURN(auto narrowed, formats::torch::ReassembleNarrowedDataFiles(files));
    for (const PushedFilePtr& pushed : files) {
      const Format* format = formats::FormatNamed(pushed->file().format());
      const auto ready = narrowed.find(pushed.get());
      StatusOr<Output> output = ready != narrowed.end() ? std::move(ready->second)
                                : format == nullptr     ? pushed->AsPushed()
                                                        : ReassembleFile(*format, pushed);
      if (!output.ok()) return Annotate(output.status(), pushed->file().path());
      builder_.recipe.files.push_back({pushed->file(), *std::move(output)});
    }
    return OkStatus();
  }

 private:
  std::string_view CastGoal() const { return InfoOf(builder_.options.cast).name; }

  // An unread file does not say what order it is in. It may be in that of the machine that pushed
  // it, or in that of any file beside it.
  bool UnreadFilesMayBeInOtherOrder() const {
    const auto is_other = [&](v1::ByteOrder order) {
      return order != v1::BYTE_ORDER_UNSPECIFIED && order != builder_.options.order;
    };
    const v1::ByteOrder writer = builder_.manifest.writer_byte_order();
    return !builder_.WantsSourceOrder() &&
           (is_other(writer == v1::BYTE_ORDER_UNSPECIFIED ? kNativeOrder : writer) ||
            std::ranges::any_of(builder_.manifest.files(), is_other, &v1::File::byte_order));
  }

  Status LeaveUnreadFiles(std::span<const PushedFilePtr> files) {
    if (!builder_.Casts() && asked_ == nullptr && !UnreadFilesMayBeInOtherOrder())
      return OkStatus();
    TK_ASSIGN_OR_RETURN(std::vector<std::string> unread, FindUnreadFiles(builder_.source, files));
    for (std::string& description : unread) {
      if (builder_.Casts() || asked_ != nullptr) {
        builder_.LeaveUnconverted(std::move(description),
                                  asked_ != nullptr ? asked_->name : CastGoal());
      } else {
        builder_.LeaveInOtherOrder(std::move(description));
      }
    }
    return OkStatus();
  }

  // Returns what the user asked for that a reassembled file of this format would lack, or "".
  std::string_view UnmetGoalOf(const Format& format) const {
    if (asked_ != nullptr && asked_ != &format) return asked_->name;
    if (builder_.options.max_shard_bytes != 0) return "shards";
    return builder_.options.strip_prefix.empty() ? "" : "names without the prefix";
  }

  void LeaveWholeFile(const v1::File& file, std::string_view goal) {
    builder_.LeaveUnconverted(
        fmt::format("{} (in the format {})", Quoted(file.path()), file.format()), goal);
  }

  void LeaveUninterpretedWeights(const v1::File& file, std::string_view goal) {
    for (const v1::Uninterpreted& thing : file.uninterpreted()) {
      if (formats::MayHoldWeights(thing))
        builder_.LeaveUnconverted(DescribeWithFile(file, thing), goal);
    }
  }

  StatusOr<Output> ReassembleFile(const Format& format, const PushedFilePtr& pushed) {
    const v1::File& file = pushed->file();
    builder_.NoteIfAlwaysLittle(format, file.byte_order());
    if (const std::string_view goal = UnmetGoalOf(format); !goal.empty()) {
      if (file.blob_count() > 0) LeaveWholeFile(file, goal);
      LeaveUninterpretedWeights(file, goal);
      return ReassembleInOrder(format, pushed);
    }
    if (!builder_.Casts()) return ReassembleInOrder(format, pushed);

    if (format.cast != nullptr) return format.cast(pushed, builder_.options.cast);
    const auto blobs = std::span(builder_.manifest.blobs().data(), BlobCount(builder_.manifest))
                           .subspan(file.first_blob(), file.blob_count());
    if (std::ranges::none_of(blobs, IsCastable, &v1::Blob::dtype)) {
      LeaveUninterpretedWeights(file, CastGoal());
    } else if (ComposableFormOf(&format) == nullptr && builder_.options.lossy) {
      LeaveWholeFile(file, CastGoal());
    } else {
      return Recompose(format, pushed);
    }
    return ReassembleInOrder(format, pushed);
  }

  StatusOr<Output> ReassembleInOrder(const Format& format, const PushedFilePtr& pushed) {
    const v1::File& file = pushed->file();
    const v1::ByteOrder order = builder_.OrderFor({&pushed, 1});
    const bool has_order = file.byte_order() != v1::BYTE_ORDER_UNSPECIFIED;
    const bool changes_order = !builder_.WantsSourceOrder() && order != file.byte_order();
    if (changes_order && has_order && format.rewrite == nullptr && format.compose != nullptr)
      return Recompose(format, pushed);
    if (format.rewrite != nullptr &&
        (changes_order || pushed->IsNarrowed() || builder_.options.little_pickles)) {
      const auto note = [&](const std::string& text) {
        builder_.Note(fmt::format("{}: {}", file.path(), text));
      };
      const auto leave = [&](const v1::Uninterpreted& thing) {
        if (changes_order) builder_.LeaveInOtherOrder(DescribeWithFile(file, thing));
      };
      return format.rewrite(pushed, {order, builder_.options.little_pickles, note, leave});
    }

    if (changes_order && has_order) {
      if (builder_.AsksForOrder()) builder_.remedy = Remedy::kConvertToTorch;
      builder_.LeaveInOtherOrder(fmt::format(
          "{} (a {} {} file, whose order changes only in a conversion to the format \"torch\")",
          Quoted(file.path()), NameOf(file.byte_order()), format.name));
    } else if (file.byte_order_assumed() && file.byte_order() == v1::BYTE_ORDER_BIG) {
      builder_.Note(
          "as it was pushed, this big-endian file does not state its order: load it only on a "
          "big-endian machine");
    }
    return pushed->AsPushed();
  }

  // Composes a new file with the same contents as the one that was pushed.
  StatusOr<Output> Recompose(const Format& format, const PushedFilePtr& pushed) {
    const v1::File& file = pushed->file();
    const Format* composable = ComposableFormOf(&format);
    if (composable == nullptr)
      return Invalid("{} files cannot be cast; pull into one of: {}", format.name,
                     formats::ComposableFormatNames());
    if (!whole_) {
      whole_ = builder_.AllCandidates();
      std::ranges::stable_sort(whole_->entries, {}, &Entry::blob);
    }
    Candidates candidates = {.files = {pushed}};
    const auto first_of = [&](uint32_t blob) {
      return std::ranges::lower_bound(whole_->entries, blob, {}, &Entry::blob);
    };
    candidates.entries.assign(first_of(file.first_blob()),
                              first_of(file.first_blob() + file.blob_count()));
    const std::string prefix = file.path() + ":";
    for (Entry& entry : candidates.entries) {
      if (entry.name.starts_with(prefix)) entry.name.remove_prefix(prefix.size());
    }
    if (composable->check_holds_node != nullptr && whole_->state) {
      // A folder's state maps each file's path to its tree. See "Folders" in docs/formats.md.
      if (const State* own = whole_->state->Find(State::String(file.path()))) {
        candidates.state = *own;
      } else if (std::ranges::count(builder_.manifest.files(), "", &v1::File::format) + 1 ==
                 builder_.manifest.files_size()) {
        candidates.state = whole_->state;
      }
    }
    TK_ASSIGN_OR_RETURN(Composition composition,
                        ChooseContents(builder_.source, std::move(candidates), *composable,
                                       builder_.options, builder_.recipe.left_out));
    composition.order = builder_.OrderFor({&pushed, 1});
    composition.is_part = true;
    return composable->compose(composition);
  }

  RecipeBuilder& builder_;
  const Format* const asked_;
  // All candidates, with the entries sorted by blob. Recompose fills it on first use.
  std::optional<Candidates> whole_;
};

}  // namespace

Status AddReassembled(RecipeBuilder& builder, std::span<const PushedFilePtr> files,
                      const Format* asked) {
  return Reassembler(builder, asked).Reassemble(files);
}

Status AddAllReassembled(RecipeBuilder& builder, const Format* asked) {
  builder.recipe.folder = builder.manifest.folder();
  builder.recipe.into_folder =
      !builder.recipe.folder && builder.pushed_files.size() > 1 && builder.MayBeFolder();
  return AddReassembled(builder, builder.pushed_files, asked);
}

}  // namespace tensorkeep
