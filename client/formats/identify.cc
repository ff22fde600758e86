#include "client/formats/identify.h"

#include "client/formats/foreign.h"
#include "client/formats/impostors.h"
#include "client/formats/remedy.h"
#include "client/formats/torch/torch.h"
#include "client/formats/zip/archive.h"

namespace tensorkeep::formats {
namespace {

// Whether a file that cannot be read is a damaged model, and not something else.
bool IsMeantAsModel(const Path& name, std::string_view head, const Format* found) {
  constexpr size_t kEnoughOfLegacy = 16;
  if (zip::FirstName(head).ends_with("/data.pkl") ||
      (found == &torch::kLegacy && head.size() >= kEnoughOfLegacy))
    return true;
  const Format* promised = FormatOfExtension(name);
  if (promised == nullptr) return false;
  const std::optional<Impostor> impostor = FindImpostor(head);
  // A truncated PyTorch file is a damaged model, unless it is named .bin, as anything may be.
  const bool is_stump = promised == &torch::kZip && name.extension() != ".bin" &&
                        (head.empty() || StartsLike(head, zip::kLocalMagic));
  return promised->owns_extensions || is_stump || (impostor && impostor->failed_download) ||
         (found != nullptr && found->HasExtensionOf(name));
}

StatusOr<Contents> ParseAs(const Format& format, InputPtr input, const ParseContext& context) {
  Contents contents = {.input = std::move(input)};
  contents.file.set_format(std::string(format.name));
  TK_RETURN_IF_ERROR(format.parse(context, contents));
  return contents;
}

}  // namespace

StatusOr<std::optional<Contents>> ReadContents(InputPtr input, const ParseContext& context,
                                               bool required) {
  TK_ASSIGN_OR_RETURN(const std::string head, ReadUpTo(*input, 0, kHeadBytes));
  const std::optional<Impostor> impostor = FindImpostor(head);
  const Format* promised = FormatOfExtension(context.name);
  const Format* found = FormatOfContent(head);
  if (context.name == kDistributedMetadata && (head.starts_with('\x80') || found != nullptr))
    found = &torch::kDistributed;
  const bool is_named = required;
  required |= IsMeantAsModel(context.name, head, found);

  if (found == nullptr && !required) return std::nullopt;
  if (found == nullptr && impostor && promised != nullptr)
    return Invalid("it is {}", impostor->description);
  const std::optional<std::string_view> foreign =
      found == nullptr && !StartsLike(head, zip::kLocalMagic)
          ? NameForeignWeights(context.name, head)
          : std::nullopt;
  // If the content matches no format, parse as the one that the name suggests, for the best error.
  if (found == nullptr && !foreign)
    found = StartsLike(head, zip::kLocalMagic) && promised == nullptr ? &torch::kZip : promised;
  if (found == nullptr) {
    return Suggest(
        Remedy::kStoreOpaque,
        Invalid(
            "it is {}. Tensorkeep reads safetensors, PyTorch, GGUF, NumPy, ONNX and Caffe2 files",
            impostor ? impostor->description : foreign.value_or("in no known format")));
  }

  StatusOr<Contents> contents = ParseAs(*found, std::move(input), context);
  if (contents.ok()) return *std::move(contents);
  // A file of another kind may begin like a known format, so a failure to parse is not always an
  // error.
  const Status& error = contents.status();
  if (absl::IsUnimplemented(error) ? !is_named : absl::IsInvalidArgument(error) && !required)
    return std::nullopt;
  return absl::IsUnimplemented(error)
             ? Reword(error, StatusCode::kInvalidArgument, std::string(MessageOf(error)))
             : error;
}

}  // namespace tensorkeep::formats
