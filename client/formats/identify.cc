#include "client/formats/identify.h"

#include "client/formats/impostors.h"
#include "client/formats/torch/torch.h"
#include "client/formats/zip/headers.h"

namespace tensorkeep::formats {
namespace {

StatusOr<Contents> ParseAs(const Format& format, InputPtr input, const Candidate& candidate) {
  Contents contents = {.input = std::move(input)};
  contents.file.set_format(std::string(format.name));
  TK_RETURN_IF_ERROR(format.parse(candidate, contents));
  return contents;
}

}  // namespace

StatusOr<std::optional<Contents>> ReadContents(InputPtr input, const Candidate& candidate,
                                               bool required) {
  TK_ASSIGN_OR_RETURN(const std::string head, ReadUpTo(*input, 0, kHeadBytes));
  const std::optional<Impostor> impostor = FindImpostor(head);
  const Format* promised = FormatOfExtension(candidate.name);
  const Format* found = FormatOfContent(head);
  if (candidate.name == kDistributedMetadata && (head.starts_with('\x80') || found != nullptr))
    found = &torch::kDistributed;
  required |= promised != nullptr &&
              (promised->owns_extensions || (impostor && impostor->failed_download) ||
               (found != nullptr && found->HasExtensionOf(candidate.name)));

  if (found == nullptr && !required) return std::nullopt;
  if (found == nullptr && impostor && promised != nullptr)
    return Invalid("it is {}", impostor->description);
  // The format that the name promises can best say what is wrong.
  if (found == nullptr)
    found = StartsLike(head, zip::kLocalMagic) && promised == nullptr ? &torch::kZip : promised;
  if (found == nullptr) {
    return Invalid(
        "it is {}. Tensorkeep reads safetensors, PyTorch, GGUF, NumPy, ONNX and Caffe2 files; "
        "--opaque stores any file as plain bytes",
        impostor ? impostor->description : "in no known format");
  }

  StatusOr<Contents> contents = ParseAs(*found, std::move(input), candidate);
  if (contents.ok()) return *std::move(contents);
  // A foreign file may begin as a known one does.
  if (required || !absl::IsInvalidArgument(contents.status())) return contents.status();
  return std::nullopt;
}

}  // namespace tensorkeep::formats
