#include "client/transfer/pull/recipe_builder.h"

#include <algorithm>

#include "client/formats/remedy.h"
#include "client/transfer/files/unread.h"

namespace tensorkeep {

using formats::Format;
using formats::PushedFilePtr;

RecipeBuilder::RecipeBuilder(const Source& from, const Path& to, const OutputOptions& given)
    : source(from),
      manifest(from.manifest()),
      path(to),
      options(given),
      pushed_files(formats::PushedFile::AllOf(from)) {}

v1::ByteOrder RecipeBuilder::OrderFor(std::span<const PushedFilePtr> files) const {
  if (!WantsSourceOrder()) return options.order;
  for (const PushedFilePtr& pushed : files) {
    if (pushed->file().byte_order() != v1::BYTE_ORDER_UNSPECIFIED)
      return pushed->file().byte_order();
  }
  return files.empty() && manifest.writer_byte_order() == v1::BYTE_ORDER_BIG
             ? v1::BYTE_ORDER_BIG
             : v1::BYTE_ORDER_LITTLE;
}

void RecipeBuilder::Note(std::string note) {
  if (std::ranges::find(recipe.notes, note) == recipe.notes.end())
    recipe.notes.push_back(std::move(note));
}

void RecipeBuilder::NoteIfAlwaysLittle(const Format& format, v1::ByteOrder file_order) {
  if (options.order == v1::BYTE_ORDER_BIG && kNativeOrder != v1::BYTE_ORDER_BIG &&
      format.rewrite == nullptr && file_order == v1::BYTE_ORDER_UNSPECIFIED) {
    Note(fmt::format("{} values are little-endian by definition; `cat` gives big-endian ones",
                     format.name));
  }
}

void RecipeBuilder::LeaveUnconverted(std::string description, std::string_view goal) {
  unconverted[std::string(goal)].push_back(std::move(description));
}

void RecipeBuilder::LeaveInOtherOrder(std::string description) {
  if (AsksForOrder()) return LeaveUnconverted(std::move(description), NameOf(options.order));
  recipe.notes.push_back(fmt::format("could not convert {} to {}; it is copied as it was pushed",
                                     description, NameOf(options.order)));
}

Status RecipeBuilder::AccountForUnconverted() {
  for (const auto& [goal, descriptions] : unconverted) {
    if (!options.lossy && options.only.empty()) {
      return Suggest(remedy,
                     Invalid("cannot convert {} to {}", JoinDescriptions(descriptions), goal));
    }
    for (const std::string& description : descriptions) {
      recipe.left_out.push_back(fmt::format(
          "the conversion of {} to {}; it is copied as it was pushed", description, goal));
    }
  }
  return OkStatus();
}

Candidates RecipeBuilder::AllCandidates() const {
  Candidates candidates = {ListEntries(manifest), std::nullopt, pushed_files};
  std::erase_if(candidates.entries, [&](const Entry& entry) {
    return IsAttachment(manifest, BlobAt(manifest, entry.blob));
  });
  if (!manifest.state().empty()) candidates.state = State::Of(manifest);
  return candidates;
}

const Format* ComposableFormOf(const Format* format) {
  if (format != nullptr && format->compose == nullptr)
    format = formats::FormatOfExtension("file" + std::string(format->extensions[0]));
  return format != nullptr && format->compose != nullptr ? format : nullptr;
}

}  // namespace tensorkeep
