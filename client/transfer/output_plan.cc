#include "client/transfer/output_plan.h"

#include <algorithm>

#include "client/formats/safetensors/safetensors.h"
#include "client/formats/shard_index.h"
#include "client/transfer/conversion.h"
#include "core/cast.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

using formats::Composition;
using formats::Format;
using formats::Output;
using formats::PushedFilePtr;

// The format itself or, for an older form of PyTorch's, the current one. Null if there is none.
const Format* ComposableFormOf(const Format* format) {
  if (format != nullptr && format->compose == nullptr)
    format = formats::FormatOfExtension("file" + std::string(format->extensions[0]));
  return format != nullptr && format->compose != nullptr ? format : nullptr;
}

class OutputPlanner {
 public:
  OutputPlanner(const Source& source, const Path& path, const OutputOptions& options)
      : source_(source),
        manifest_(source.manifest()),
        path_(path),
        options_(options),
        pushed_(formats::PushedFile::AllOf(source)),
        main_format_(manifest_.folder() || pushed_.empty()
                         ? nullptr
                         : formats::FormatNamed(pushed_[0]->file().format())) {}

  StatusOr<OutputPlan> Plan() {
    if (Casts() && !IsCastable(options_.cast))
      return Invalid("tensors can be cast only to real floating-point types");
    TK_ASSIGN_OR_RETURN(const Format* asked, AskedFormat());
    if (KeepsFiles(asked)) {
      TK_RETURN_IF_ERROR(Rebuild());
    } else {
      TK_ASSIGN_OR_RETURN(const Format* format, NewFormat(asked));
      TK_RETURN_IF_ERROR(Convert(*format));
    }
    return std::move(plan_);
  }

 private:
  bool Casts() const { return options_.cast != v1::DTYPE_UNSPECIFIED; }
  bool WantsSourceOrder() const { return options_.order == v1::BYTE_ORDER_UNSPECIFIED; }

  // Null if neither the options nor the path ask for one.
  StatusOr<const Format*> AskedFormat() const {
    if (!options_.format.empty()) {
      if (const Format* format = formats::FormatNamed(options_.format)) return format;
      return Invalid("there is no format {}; new files can be: {}", Quoted(options_.format),
                     formats::ComposableFormatNames());
    }
    if (main_format_ != nullptr && main_format_->HasExtensionOf(path_)) return main_format_;
    const bool keeps_extension = !manifest_.folder() && !pushed_.empty() &&
                                 Path(pushed_[0]->file().path()).extension() == path_.extension();
    // A name may have misled at the push, too.
    const Format* format = formats::FormatOfExtension(path_);
    return keeps_extension && (WantsSourceOrder() || main_format_ == nullptr || format == nullptr ||
                               !format->owns_extensions)
               ? nullptr
               : format;
  }

  bool KeepsFiles(const Format* asked) const {
    if (pushed_.empty() || !options_.only.empty() || !options_.strip_prefix.empty() ||
        options_.max_shard_bytes != 0)
      return false;
    if (manifest_.folder()) {
      return asked == nullptr || (asked->compose == nullptr && !asked->HasExtensionOf(path_) &&
                                  std::ranges::any_of(pushed_, [&](const PushedFilePtr& pushed) {
                                    return pushed->file().format() == asked->name;
                                  }));
    }
    // The parts of a set find one another by their names, so under another they are joined.
    const bool joins = pushed_.size() > 1 && main_format_ != nullptr &&
                       main_format_->compose != nullptr && !WantsSourceOrder() &&
                       (path_.empty() || path_.has_extension()) &&
                       path_.filename() != pushed_[0]->file().path();
    return (asked == nullptr || asked == main_format_) && !Casts() && !joins;
  }

  StatusOr<const Format*> NewFormat(const Format* asked) const {
    if (asked == nullptr && manifest_.folder() && !options_.only.empty() &&
        options_.max_shard_bytes == 0)
      return Invalid("a part of a folder goes into one file; give a path such as part.safetensors");
    const Format* format = options_.format.empty() ? ComposableFormOf(asked) : asked;
    if (asked == nullptr && options_.max_shard_bytes == 0) format = ComposableFormOf(main_format_);
    if (asked == nullptr && format == nullptr) format = &formats::safetensors::kFormat;
    if (format == nullptr || format->compose == nullptr) {
      return Invalid(
          "{} files cannot be written anew, only rebuilt whole where one was pushed; new files can "
          "be: {}",
          asked->name, formats::ComposableFormatNames());
    }
    if (options_.max_shard_bytes != 0 && format != &formats::safetensors::kFormat)
      return Invalid("only safetensors is written in shards");
    return format;
  }

  v1::ByteOrder OrderFor(std::span<const PushedFilePtr> files) const {
    if (!WantsSourceOrder()) return options_.order;
    for (const PushedFilePtr& pushed : files) {
      if (pushed->file().byte_order() != v1::BYTE_ORDER_UNSPECIFIED)
        return pushed->file().byte_order();
    }
    return files.empty() && manifest_.writer_byte_order() == v1::BYTE_ORDER_BIG
               ? v1::BYTE_ORDER_BIG
               : v1::BYTE_ORDER_LITTLE;
  }

  void Note(std::string note) {
    if (std::ranges::find(plan_.notes, note) == plan_.notes.end())
      plan_.notes.push_back(std::move(note));
  }

  void NoteIfAlwaysLittle(const Format& format, v1::ByteOrder file_order) {
    if (options_.order == v1::BYTE_ORDER_BIG && kNativeOrder != v1::BYTE_ORDER_BIG &&
        format.rewrite == nullptr && file_order == v1::BYTE_ORDER_UNSPECIFIED) {
      Note(fmt::format("{} values are little-endian by definition; `cat` gives big-endian ones",
                       format.name));
    }
  }

  // The files as they were pushed, but for their byte order and any cast.
  Status Rebuild() {
    plan_.folder = manifest_.folder();
    for (const PushedFilePtr& pushed : pushed_) {
      const Format* format = formats::FormatNamed(pushed->file().format());
      StatusOr<Output> output =
          format == nullptr ? pushed->AsPushed() : RebuildFile(*format, pushed);
      if (!output.ok()) return Annotate(output.status(), pushed->file().path());
      plan_.files.push_back({pushed->file(), *std::move(output)});
    }
    return OkStatus();
  }

  StatusOr<Output> RebuildFile(const Format& format, const PushedFilePtr& pushed) {
    const v1::File& file = pushed->file();
    const v1::ByteOrder order = OrderFor({&pushed, 1});
    const bool has_order = file.byte_order() != v1::BYTE_ORDER_UNSPECIFIED;
    const bool turns = !WantsSourceOrder() && order != file.byte_order();
    const auto blobs = std::span(manifest_.blobs().data(), BlobCount(manifest_))
                           .subspan(file.first_blob(), file.blob_count());
    NoteIfAlwaysLittle(format, file.byte_order());
    if ((Casts() && std::ranges::any_of(
                        blobs, [](const v1::Blob* blob) { return IsCastable(blob->dtype()); })) ||
        (turns && has_order && format.rewrite == nullptr && format.compose != nullptr)) {
      return Recompose(format, pushed);
    }
    if (format.rewrite != nullptr && (turns || pushed->IsNarrowed() || options_.little_pickles))
      return format.rewrite(pushed, {order, options_.little_pickles,
                                     [this](std::string note) { Note(std::move(note)); }});

    if (turns && has_order) {
      Note(
          fmt::format("{} files are rebuilt as they were pushed, and this one is {}; --format "
                      "torch converts it",
                      format.name, NameOf(file.byte_order())));
    } else if (file.byte_order_assumed() && file.byte_order() == v1::BYTE_ORDER_BIG) {
      Note(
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
    Stock stock = {.files = {pushed}};
    const std::string prefix = file.path() + ":";
    for (Entry& entry : ListEntries(manifest_)) {
      if (entry.blob - file.first_blob() >= file.blob_count()) continue;
      if (entry.name.starts_with(prefix)) entry.name.remove_prefix(prefix.size());
      stock.entries.push_back(std::move(entry));
    }
    if (composable->check_holds_node != nullptr && !manifest_.state().empty()) {
      // See "Folders" in docs/formats.md.
      State state = State::Of(manifest_);
      if (const State* own = state.Find(State::String(file.path()))) {
        stock.state = *own;
      } else if (std::ranges::count(manifest_.files(), "", &v1::File::format) + 1 ==
                 manifest_.files_size()) {
        stock.state = std::move(state);
      }
    }
    TK_ASSIGN_OR_RETURN(Composition composition,
                        Choose(source_, std::move(stock), *composable, options_, plan_.left_out));
    composition.order = OrderFor({&pushed, 1});
    composition.is_part = true;
    return composable->compose(std::move(composition));
  }

  // All tensors go into one new file, or its shards. A folder's other files go beside it, unless
  // the path names that one file.
  Status Convert(const Format& format) {
    const bool may_be_folder = !path_.empty() && !format.HasExtensionOf(path_);
    const bool keeps_plain_files = may_be_folder && manifest_.folder();
    Stock stock = {ListEntries(manifest_), std::nullopt, pushed_};
    if (!manifest_.state().empty()) stock.state = State::Of(manifest_);
    std::erase_if(stock.entries, [&](const Entry& entry) {
      // The new file has no use for the index of the shards that it replaces.
      return BlobAt(manifest_, entry.blob).type_name() == formats::kPlainFile &&
             (keeps_plain_files ||
              (options_.only.empty() && formats::IsShardIndexName(entry.name)));
    });
    TK_ASSIGN_OR_RETURN(Composition composition,
                        Choose(source_, std::move(stock), format, options_, plan_.left_out));
    composition.order = OrderFor(pushed_);
    NoteIfAlwaysLittle(format, v1::BYTE_ORDER_UNSPECIFIED);
    TK_RETURN_IF_ERROR(AddShards(format, composition,
                                 may_be_folder || path_.empty() ? "model" : path_.stem().string()));

    const size_t new_files = plan_.files.size();
    for (const PushedFilePtr& pushed : pushed_) {
      const v1::File& file = pushed->file();
      if (keeps_plain_files && file.format().empty() && !formats::IsShardIndexName(file.path()))
        plan_.files.push_back({file, pushed->AsPushed()});
    }
    plan_.folder =
        may_be_folder && (plan_.files.size() > new_files || options_.max_shard_bytes != 0);
    return OkStatus();
  }

  Status AddShards(const Format& format, const Composition& whole, const std::string& stem) {
    std::vector<Composition> shards = {whole};
    shards[0].tensors.clear();
    uint64_t total_bytes = 0;
    for (uint64_t filled = 0; const formats::WantedTensor& tensor : whole.tensors) {
      const uint64_t size = tensor.Whole(whole.order).size;
      if (options_.max_shard_bytes != 0 && filled > 0 && filled + size > options_.max_shard_bytes) {
        shards.push_back({whole.source, {}, std::nullopt, whole.original, whole.order});
        filled = 0;
      }
      shards.back().tensors.push_back(tensor);
      filled += size;
      total_bytes += size;
    }

    const auto add = [&](const std::string& path, Output output) {
      plan_.files.push_back({.output = std::move(output)});
      plan_.files.back().file.set_path(path);
    };
    formats::ShardIndex index;
    for (Composition& shard : shards) {
      const std::string number =
          shards.size() == 1 ? "" : fmt::format("-{:05}-of-{:05}", index.size() + 1, shards.size());
      const std::string path = stem + number + std::string(format.extensions[0]);
      std::vector<std::string>& names = index[path];
      for (const formats::WantedTensor& tensor : shard.tensors) names.push_back(tensor.name);
      TK_ASSIGN_OR_RETURN(Output output, format.compose(std::move(shard)));
      add(path, std::move(output));
    }
    if (shards.size() == 1) return OkStatus();
    plan_.suffix = ".index.json";
    Output text;
    text.Add(formats::SerializeShardIndex(index, total_bytes));
    add(stem + std::string(format.extensions[0]) + plan_.suffix, std::move(text));
    std::swap(plan_.files.front(), plan_.files.back());
    return OkStatus();
  }

  const Source& source_;
  const v1::Manifest& manifest_;
  const Path& path_;
  const OutputOptions& options_;
  const std::vector<PushedFilePtr> pushed_;
  // Of a checkpoint that was pushed as one file; null for any other, and for an opaque file.
  const Format* const main_format_;
  OutputPlan plan_;
};

}  // namespace

StatusOr<OutputPlan> PlanOutput(const Source& source, const Path& path,
                                const OutputOptions& options) {
  return OutputPlanner(source, path, options).Plan();
}

}  // namespace tensorkeep
