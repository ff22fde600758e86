#include "client/formats/format.h"

#include <algorithm>

#include <absl/strings/ascii.h>

#include "client/formats/caffe2/caffe2.h"
#include "client/formats/gguf/gguf.h"
#include "client/formats/numpy/numpy.h"
#include "client/formats/onnx/onnx.h"
#include "client/formats/remedy.h"
#include "client/formats/safetensors/safetensors.h"
#include "client/formats/torch/torch.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats {
namespace {

// Formats with a magic number come first, so that they win over those that are recognized by
// heuristics.
constexpr std::array kFormats = {
    &gguf::kFormat,    &numpy::kNpy,          &numpy::kNpz,           &torch::kZip,
    &torch::kScript,   &torch::kLegacy,       &torch::kContainer2018, &torch::kDistributed,
    &torch::kExported, &safetensors::kFormat, &safetensors::kChunks,  &caffe2::kMinidb,
    &onnx::kFormat,    &caffe2::kInitNet,
};

template <typename Predicate>
const Format* FirstFormat(Predicate predicate) {
  const auto found = std::ranges::find_if(kFormats, predicate);
  return found == kFormats.end() ? nullptr : *found;
}

}  // namespace

Values WantedTensor::Whole(v1::ByteOrder order) const {
  return {{.entry = entry, .dtype = dtype},
          dtype == entry.dtype ? entry.bytes : TensorBytes(dtype, entry.shape),
          order};
}

bool Format::HasExtensionOf(const Path& path) const {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  return !extension.empty() && std::ranges::find(extensions, extension) != extensions.end();
}

Status NoSuchDtype(v1::Dtype dtype) {
  if (dtype == v1::DTYPE_OPAQUE) return Invalid("it is not a tensor");
  if (!IsCastable(dtype)) return Invalid("the format has no {}", InfoOf(dtype).name);
  return Suggest(
      Remedy::kWidenOrAcceptLoss,
      Invalid("the format has no {}, but a cast to float32 would fit", InfoOf(dtype).name));
}

const Format* FormatNamed(std::string_view name) {
  const std::string wanted = absl::AsciiStrToLower(std::string(name));
  if (wanted == "pytorch") return &torch::kZip;
  const Format* named = FirstFormat([&](const Format* format) { return format->name == wanted; });
  return named != nullptr ? named : FormatOfExtension("file." + wanted);
}

const Format* FormatOfExtension(const Path& path) {
  return FirstFormat([&](const Format* format) { return format->HasExtensionOf(path); });
}

const Format* FormatOfContent(std::string_view head) {
  return FirstFormat([&](const Format* format) {
    return format->recognize != nullptr && format->recognize(head);
  });
}

std::string ComposableFormatNames() {
  std::string names;
  for (const Format* format : kFormats) {
    if (format->compose != nullptr)
      names += fmt::format("{}{}", names.empty() ? "" : ", ", format->name);
  }
  return names;
}

}  // namespace tensorkeep::formats
