#include "client/transfer/pull/recipe_builder.h"

#include <algorithm>

#include "client/formats/remedy.h"
#include "client/transfer/files/unread.h"

namespace tensorkeep {

using formats::Format;
using formats::PushedFilePtr;

Planning::Planning(const Source& from, const Path& to, const OutputOptions& given)
    : source(from),
      manifest(from.manifest()),
      path(to),
      options(given),
      pushed_files(formats::PushedFile::AllOf(from)) {}

v1::ByteOrder Planning::OrderFor(std::span<const PushedFilePtr> files) const {
  if (!WantsSourceOrder()) return options.order;
  for (const PushedFilePtr& pushed : files) {
    if (pushed->file().byte_order() != v1::BYTE_ORDER_UNSPECIFIED)
      return pushed->file().byte_order();
  }
  return files.empty() && manifest.writer_byte_order() == v1::BYTE_ORDER_BIG
             ? v1::BYTE_ORDER_BIG
             : v1::BYTE_ORDER_LITTLE;
}

void Planning::Note(std::string note) {
  if (std::ranges::find(plan.notes, note) == plan.notes.end())
    plan.notes.push_back(std::move(note));
}

void Planning::NoteIfAlwaysLittle(const Format& format, v1::ByteOrder file_order) {
  if (options.order == v1::BYTE_ORDER_BIG && kNativeOrder != v1::BYTE_ORDER_BIG &&
      format.rewrite == nullptr && file_order == v1::BYTE_ORDER_UNSPECIFIED) {
    Note(fmt::format("{} values are little-endian by definition; `cat` gives big-endian ones",
                     format.name));
  }
}

void Planning::LeaveUnconverted(std::string description, std::string_view goal) {
  unconverted[std::string(goal)].push_back(std::move(description));
}

void Planning::LeaveInOtherOrder(std::string description) {
  if (AsksForOrder()) return LeaveUnconverted(std::move(description), NameOf(options.order));
  plan.notes.push_back(fmt::format("could not convert {} to {}; it is copied as it was pushed",
                                   description, NameOf(options.order)));
}

Status Planning::AccountForUnconverted() {
  for (const auto& [goal, descriptions] : unconverted) {
    if (!options.lossy && options.only.empty()) {
      return Suggest(Remedy::kChooseOrAcceptLoss,
                     Invalid("cannot convert {} to {}", JoinDescriptions(descriptions), goal));
    }
    for (const std::string& description : descriptions) {
      plan.left_out.push_back(fmt::format(
          "the conversion of {} to {}; it is copied as it was pushed", description, goal));
    }
  }
  return OkStatus();
}

Stock Planning::WholeStock() const {
  Stock stock = {ListEntries(manifest), std::nullopt, pushed_files};
  if (!manifest.state().empty()) stock.state = State::Of(manifest);
  return stock;
}

const Format* ComposableFormOf(const Format* format) {
  if (format != nullptr && format->compose == nullptr)
    format = formats::FormatOfExtension("file" + std::string(format->extensions[0]));
  return format != nullptr && format->compose != nullptr ? format : nullptr;
}

}  // namespace tensorkeep
