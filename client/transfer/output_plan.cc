#include "client/transfer/output_plan.h"

#include <algorithm>
#include <array>

#include "client/formats/safetensors/safetensors.h"
#include "client/formats/safetensors/shard_index.h"
#include "core/byte_order.h"
#include "core/cast.h"
#include "core/dtype.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

using formats::Format;
using formats::WantedTensor;

// The files as they were pushed.
OutputPlan PlanRebuild(const v1::Manifest& manifest) {
  OutputPlan plan{.folder = manifest.folder()};
  for (const v1::File& file : manifest.files()) plan.files.push_back({file});
  for (const v1::FileRange& range : manifest.file_ranges()) {
    plan.files[range.file()].pieces.push_back(
        {.from = {.entry = EntryOf(manifest, range.blob()), .offset = range.offset()},
         .size = range.size(),
         .order = range.byte_order()});
  }
  return plan;
}

bool IsFraming(const v1::Manifest& manifest, uint32_t blob) {
  return BlobAt(manifest, blob).role() == v1::BLOB_ROLE_FRAMING;
}

StatusOr<std::string> ReadFraming(const Source& source, const OutputFile& rebuilt) {
  constexpr uint64_t kMaxFramingBytes = 128 * kMiB;
  for (const formats::OutputPiece& piece : rebuilt.pieces) {
    const Entry& entry = piece.from.entry;
    if (!IsFraming(source.manifest(), entry.blob) || entry.bytes > kMaxFramingBytes) continue;
    std::string framing(entry.bytes, '\0');
    TK_RETURN_IF_ERROR(source.ReadOne({entry.blob}, AsMutableBytes(framing), kCanonicalOrder));
    return framing;
  }
  return "";
}

WantedTensor Want(std::string_view name, const Entry& entry, v1::Dtype cast) {
  const bool is_cast = cast != v1::DTYPE_UNSPECIFIED && IsCastable(entry.dtype);
  return {std::string(name), {.entry = entry, .dtype = is_cast ? cast : entry.dtype}};
}

// The folder as it was pushed, but with each file of tensors laid out anew.
StatusOr<OutputPlan> PlanCastFolder(const Source& source, v1::Dtype cast) {
  OutputPlan plan = PlanRebuild(source.manifest());
  for (OutputFile& output : plan.files) {
    const Format* format = formats::FormatNamed(output.file.format());
    if (format == nullptr) continue;
    const std::string prefix = output.file.path() + ":";
    std::vector<WantedTensor> tensors;
    for (const formats::OutputPiece& piece : output.pieces) {
      const Entry& entry = piece.from.entry;
      if (IsFraming(source.manifest(), entry.blob)) continue;
      tensors.push_back(
          Want(entry.name.substr(entry.name.starts_with(prefix) ? prefix.size() : 0), entry, cast));
      TK_RETURN_IF_ERROR(Annotate(format->check_holds(tensors.back()), Quoted(entry.name)));
    }
    TK_ASSIGN_OR_RETURN(const std::string framing, ReadFraming(source, output));
    TK_ASSIGN_OR_RETURN(output.pieces, format->compose(std::move(tensors), framing));
  }
  return plan;
}

StatusOr<std::vector<Entry>> SelectEntries(const v1::Manifest& manifest,
                                           const std::vector<std::string>& globs) {
  std::vector<Entry> entries = ListEntries(manifest);
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(entries,
                             [&](const Entry& entry) { return MatchesGlob(glob, entry.name); })) {
      return Invalid("no blob matches {}", Quoted(glob));
    }
  }
  std::erase_if(entries, [&](const Entry& entry) {
    // One file has no use for the index of the shards that it replaces.
    if (globs.empty())
      return entry.dtype == v1::DTYPE_OPAQUE && formats::safetensors::IsShardIndexName(entry.name);
    return std::ranges::none_of(
        globs, [&](const std::string& glob) { return MatchesGlob(glob, entry.name); });
  });
  return entries;
}

// Whether the state tree is more than maps that lead to tensors, which their names stand for.
bool HasPlainValues(const v1::Manifest& manifest) {
  uint64_t keys = 0;
  uint64_t others = 0;
  for (const v1::StateNode& node : manifest.state()) {
    keys += node.map();
    if (!node.has_map() && !node.has_blob() && !node.has_view()) ++others;
  }
  return others > keys;
}

StatusOr<OutputPlan> PlanOneFile(const Source& source, const Format& format,
                                 const OutputOptions& options) {
  const v1::Manifest& manifest = source.manifest();
  OutputPlan plan;
  std::vector<WantedTensor> tensors;
  TK_ASSIGN_OR_RETURN(const std::vector<Entry> entries, SelectEntries(manifest, options.only));
  for (const Entry& entry : entries) {
    WantedTensor tensor = Want(entry.name, entry, options.cast);
    if (const Status holds = format.check_holds(tensor); holds.ok()) {
      tensors.push_back(std::move(tensor));
    } else {
      plan.left_out.push_back(fmt::format("{} ({})", Quoted(entry.name), MessageOf(holds)));
    }
  }
  if (options.only.empty() && HasPlainValues(manifest))
    plan.left_out.emplace_back("the state tree (its values are not tensors)");
  if (!plan.left_out.empty() && !options.lossy) {
    return Invalid(
        "a {} file cannot hold {}{}; choose with --only, or leave it out with --lossy", format.name,
        plan.left_out[0],
        plan.left_out.size() == 1 ? "" : fmt::format(", and {} more", plan.left_out.size() - 1));
  }

  std::string framing;
  const OutputPlan pushed = PlanRebuild(manifest);
  const auto first = std::ranges::find(pushed.files, format.name,
                                       [](const OutputFile& file) { return file.file.format(); });
  if (first != pushed.files.end()) {
    TK_ASSIGN_OR_RETURN(framing, ReadFraming(source, *first));
  }
  OutputFile& output = plan.files.emplace_back();
  output.file.set_path(fmt::format("model{}", format.extension));
  TK_ASSIGN_OR_RETURN(output.pieces, format.compose(std::move(tensors), framing));
  return plan;
}

// Null if neither the options nor the path ask for one.
StatusOr<const Format*> AskedFormat(const v1::Manifest& manifest, const Path& path,
                                    const OutputOptions& options) {
  if (!options.format.empty()) {
    if (const Format* format = formats::FormatNamed(options.format)) return format;
    return Invalid("the format {} cannot be written; those that can are: {}",
                   Quoted(options.format), formats::FormatNames());
  }
  const bool as_pushed = !manifest.folder() && !manifest.files().empty() &&
                         Path(manifest.files(0).path()).extension() == path.extension();
  if (as_pushed) return nullptr;
  // Such a name would mislead whatever loads the file.
  constexpr std::array kOtherFormats = {".ckpt", ".gguf", ".npy", ".npz", ".onnx", ".pt", ".pth"};
  if (std::ranges::find(kOtherFormats, path.extension().string()) != kOtherFormats.end()) {
    return Invalid("{} files cannot be written; the formats that can are: {}",
                   path.extension().string(), formats::FormatNames());
  }
  return formats::FormatOfExtension(path);
}

}  // namespace

uint64_t OutputFile::size() const {
  uint64_t bytes = 0;
  for (const formats::OutputPiece& piece : pieces) bytes += piece.literal.size() + piece.size;
  return bytes;
}

StatusOr<OutputPlan> PlanOutput(const Source& source, const Path& path,
                                const OutputOptions& options) {
  const v1::Manifest& manifest = source.manifest();
  const bool cast = options.cast != v1::DTYPE_UNSPECIFIED;
  if (cast && !IsCastable(options.cast))
    return Invalid("tensors can be cast only to real floating-point types");
  TK_ASSIGN_OR_RETURN(const Format* format, AskedFormat(manifest, path, options));

  if (manifest.folder() && format == nullptr) {
    if (!options.only.empty())
      return Invalid("a part of a folder goes into one file; give a path such as part.safetensors");
    return cast ? PlanCastFolder(source, options.cast) : PlanRebuild(manifest);
  }
  const bool same_format = !manifest.folder() && !manifest.files().empty() &&
                           (format == nullptr || format->name == manifest.files(0).format());
  if (same_format && !cast && options.only.empty()) return PlanRebuild(manifest);
  return PlanOneFile(source, format != nullptr ? *format : formats::safetensors::kFormat, options);
}

}  // namespace tensorkeep
