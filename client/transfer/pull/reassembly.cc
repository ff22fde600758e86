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

class Rebuilder {
 public:
  Rebuilder(Planning& planning, const Format* asked) : planning_(planning), asked_(asked) {}

  Status Rebuild(std::span<const PushedFilePtr> files) {
    TK_RETURN_IF_ERROR(LeaveUnreadFiles(files));
    TK_ASSIGN_OR_RETURN(auto narrowed, formats::torch::RebuildNarrowedDataFiles(files));
    for (const PushedFilePtr& pushed : files) {
      const Format* format = formats::FormatNamed(pushed->file().format());
      const auto ready = narrowed.find(pushed.get());
      StatusOr<Output> output = ready != narrowed.end() ? std::move(ready->second)
                                : format == nullptr     ? pushed->AsPushed()
                                                        : RebuildFile(*format, pushed);
      if (!output.ok()) return Annotate(output.status(), pushed->file().path());
      planning_.plan.files.push_back({pushed->file(), *std::move(output)});
    }
    return OkStatus();
  }

 private:
  std::string_view CastGoal() const { return InfoOf(planning_.options.cast).name; }

  // An unread file does not say what order it is in. It may be in that of the machine that pushed
  // it, or in that of any file beside it.
  bool UnreadFilesMayBeInOtherOrder() const {
    const auto is_other = [&](v1::ByteOrder order) {
      return order != v1::BYTE_ORDER_UNSPECIFIED && order != planning_.options.order;
    };
    const v1::ByteOrder writer = planning_.manifest.writer_byte_order();
    return !planning_.WantsSourceOrder() &&
           (is_other(writer == v1::BYTE_ORDER_UNSPECIFIED ? kNativeOrder : writer) ||
            std::ranges::any_of(planning_.manifest.files(), is_other, &v1::File::byte_order));
  }

  Status LeaveUnreadFiles(std::span<const PushedFilePtr> files) {
    if (!planning_.Casts() && asked_ == nullptr && !UnreadFilesMayBeInOtherOrder())
      return OkStatus();
    TK_ASSIGN_OR_RETURN(std::vector<std::string> unread, FindUnreadFiles(planning_.source, files));
    for (std::string& description : unread) {
      if (planning_.Casts() || asked_ != nullptr) {
        planning_.LeaveUnconverted(std::move(description),
                                   asked_ != nullptr ? asked_->name : CastGoal());
      } else {
        planning_.LeaveInOtherOrder(std::move(description));
      }
    }
    return OkStatus();
  }

  // Returns what the user asked for that a rebuilt file of this format would lack, or "".
  std::string_view UnmetGoalOf(const Format& format) const {
    if (asked_ != nullptr && asked_ != &format) return asked_->name;
    if (planning_.options.max_shard_bytes != 0) return "shards";
    return planning_.options.strip_prefix.empty() ? "" : "names without the prefix";
  }

  void LeaveWholeFile(const v1::File& file, std::string_view goal) {
    planning_.LeaveUnconverted(
        fmt::format("{} (in the format {})", Quoted(file.path()), file.format()), goal);
  }

  void LeaveUninterpretedWeights(const v1::File& file, std::string_view goal) {
    for (const v1::Uninterpreted& thing : file.uninterpreted()) {
      if (formats::MayHoldWeights(thing))
        planning_.LeaveUnconverted(DescribeWithFile(file, thing), goal);
    }
  }

  StatusOr<Output> RebuildFile(const Format& format, const PushedFilePtr& pushed) {
    const v1::File& file = pushed->file();
    planning_.NoteIfAlwaysLittle(format, file.byte_order());
    if (const std::string_view goal = UnmetGoalOf(format); !goal.empty()) {
      if (file.blob_count() > 0) LeaveWholeFile(file, goal);
      LeaveUninterpretedWeights(file, goal);
      return RebuildInOrder(format, pushed);
    }
    if (!planning_.Casts()) return RebuildInOrder(format, pushed);

    if (format.cast != nullptr) return format.cast(pushed, planning_.options.cast);
    const auto blobs = std::span(planning_.manifest.blobs().data(), BlobCount(planning_.manifest))
                           .subspan(file.first_blob(), file.blob_count());
    if (std::ranges::none_of(blobs, IsCastable, &v1::Blob::dtype)) {
      LeaveUninterpretedWeights(file, CastGoal());
    } else if (ComposableFormOf(&format) == nullptr && planning_.options.lossy) {
      LeaveWholeFile(file, CastGoal());
    } else {
      return Recompose(format, pushed);
    }
    return RebuildInOrder(format, pushed);
  }

  StatusOr<Output> RebuildInOrder(const Format& format, const PushedFilePtr& pushed) {
    const v1::File& file = pushed->file();
    const v1::ByteOrder order = planning_.OrderFor({&pushed, 1});
    const bool has_order = file.byte_order() != v1::BYTE_ORDER_UNSPECIFIED;
    const bool turns = !planning_.WantsSourceOrder() && order != file.byte_order();
    if (turns && has_order && format.rewrite == nullptr && format.compose != nullptr)
      return Recompose(format, pushed);
    if (format.rewrite != nullptr &&
        (turns || pushed->IsNarrowed() || planning_.options.little_pickles)) {
      const auto note = [&](const std::string& text) {
        planning_.Note(fmt::format("{}: {}", file.path(), text));
      };
      const auto leave = [&](const v1::Uninterpreted& thing) {
        if (turns) planning_.LeaveInOtherOrder(DescribeWithFile(file, thing));
      };
      return format.rewrite(pushed, {order, planning_.options.little_pickles, note, leave});
    }

    if (turns && has_order) {
      planning_.LeaveInOtherOrder(fmt::format(
          "{} (a {} {} file, whose order changes only in a conversion to the format \"torch\")",
          Quoted(file.path()), NameOf(file.byte_order()), format.name));
    } else if (file.byte_order_assumed() && file.byte_order() == v1::BYTE_ORDER_BIG) {
      planning_.Note(
          "as it was pushed, this big-endian file does not state its order: load it only on a "
          "big-endian machine");
    }
    return pushed->AsPushed();
  }

  // A new file in place of one that was pushed, with the same contents.
  StatusOr<Output> Recompose(const Format& format, const PushedFilePtr& pushed) {
    const v1::File& file = pushed->file();
    const Format* composable = ComposableFormOf(&format);
    if (composable == nullptr)
      return Invalid("{} files cannot be cast; pull into one of: {}", format.name,
                     formats::ComposableFormatNames());
    if (!whole_) {
      whole_ = planning_.WholeStock();
      std::ranges::stable_sort(whole_->entries, {}, &Entry::blob);
    }
    Stock stock = {.files = {pushed}};
    const auto first_of = [&](uint32_t blob) {
      return std::ranges::lower_bound(whole_->entries, blob, {}, &Entry::blob);
    };
    stock.entries.assign(first_of(file.first_blob()),
                         first_of(file.first_blob() + file.blob_count()));
    const std::string prefix = file.path() + ":";
    for (Entry& entry : stock.entries) {
      if (entry.name.starts_with(prefix)) entry.name.remove_prefix(prefix.size());
    }
    if (composable->check_holds_node != nullptr && whole_->state) {
      // See "Folders" in docs/formats.md.
      if (const State* own = whole_->state->Find(State::String(file.path()))) {
        stock.state = *own;
      } else if (std::ranges::count(planning_.manifest.files(), "", &v1::File::format) + 1 ==
                 planning_.manifest.files_size()) {
        stock.state = whole_->state;
      }
    }
    TK_ASSIGN_OR_RETURN(Composition composition,
                        Choose(planning_.source, std::move(stock), *composable, planning_.options,
                               planning_.plan.left_out));
    composition.order = planning_.OrderFor({&pushed, 1});
    composition.is_part = true;
    return composable->compose(composition);
  }

  Planning& planning_;
  const Format* const asked_;
  std::optional<Stock> whole_;  // For Recompose, sorted by blob.
};

}  // namespace

Status AddRebuiltFiles(Planning& planning, std::span<const PushedFilePtr> files,
                       const Format* asked) {
  return Rebuilder(planning, asked).Rebuild(files);
}

Status PlanRebuild(Planning& planning, const Format* asked) {
  planning.plan.folder = planning.manifest.folder();
  planning.plan.into_folder =
      !planning.plan.folder && planning.pushed_files.size() > 1 && planning.MayBeFolder();
  return AddRebuiltFiles(planning, planning.pushed_files, asked);
}

}  // namespace tensorkeep
