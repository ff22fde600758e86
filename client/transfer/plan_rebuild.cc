#include <algorithm>

#include "client/transfer/planning.h"
#include "core/cast.h"

namespace tensorkeep {
namespace {

using formats::Composition;
using formats::Format;
using formats::Output;
using formats::PushedFilePtr;

class Rebuilder {
 public:
  explicit Rebuilder(Planning& planning) : planning_(planning) {}

  Status Rebuild() {
    planning_.plan.folder = planning_.manifest.folder();
    planning_.plan.into_folder =
        !planning_.plan.folder && planning_.pushed_files.size() > 1 && planning_.MayBeFolder();
    for (const PushedFilePtr& pushed : planning_.pushed_files) {
      const Format* format = formats::FormatNamed(pushed->file().format());
      StatusOr<Output> output =
          format == nullptr ? pushed->AsPushed() : RebuildFile(*format, pushed);
      if (!output.ok()) return Annotate(output.status(), pushed->file().path());
      planning_.plan.files.push_back({pushed->file(), *std::move(output)});
    }
    return OkStatus();
  }

 private:
  StatusOr<Output> RebuildFile(const Format& format, const PushedFilePtr& pushed) {
    const v1::File& file = pushed->file();
    const v1::ByteOrder order = planning_.OrderFor({&pushed, 1});
    const bool has_order = file.byte_order() != v1::BYTE_ORDER_UNSPECIFIED;
    const bool turns = !planning_.WantsSourceOrder() && order != file.byte_order();
    const auto blobs = std::span(planning_.manifest.blobs().data(), BlobCount(planning_.manifest))
                           .subspan(file.first_blob(), file.blob_count());
    planning_.NoteIfAlwaysLittle(format, file.byte_order());
    if ((planning_.Casts() &&
         std::ranges::any_of(blobs,
                             [](const v1::Blob* blob) { return IsCastable(blob->dtype()); })) ||
        (turns && has_order && format.rewrite == nullptr && format.compose != nullptr)) {
      return Recompose(format, pushed);
    }
    if (format.rewrite != nullptr &&
        (turns || pushed->IsNarrowed() || planning_.options.little_pickles))
      return format.rewrite(pushed,
                            {order, planning_.options.little_pickles,
                             [this](std::string note) { planning_.Note(std::move(note)); }});

    if (turns && has_order) {
      planning_.Note(
          fmt::format("{} files are rebuilt as they were pushed, and this one is {}; --format "
                      "torch converts it",
                      format.name, NameOf(file.byte_order())));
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
  std::optional<Stock> whole_;  // For Recompose, sorted by blob.
};

}  // namespace

Status PlanRebuild(Planning& planning) { return Rebuilder(planning).Rebuild(); }

}  // namespace tensorkeep
