#include "client/formats/safetensors/safetensors.h"

#include <algorithm>

#include "client/formats/safetensors/dtypes.h"
#include "client/formats/safetensors/header.h"
#include "core/base/text.h"
#include "core/manifest/check.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::safetensors {
namespace {

bool Recognize(std::string_view head) {
  ByteReader reader(AsBytes(head));
  const auto length = reader.TakeLittle<uint64_t>();
  return length <= kMaxHeaderBytes && AsText(reader.rest()).starts_with('{');
}

// The format cannot represent a partly filled last byte.
Status CheckFillsBytes(v1::Dtype dtype, DimsView shape) {
  if (Product(shape) % InfoOf(dtype).unit_elements == 0) return OkStatus();
  return Invalid("{} values of {} do not fill whole bytes", Product(shape), InfoOf(dtype).name);
}

StatusOr<v1::Blob> BlobOf(const Header::Tensor& tensor) {
  const FileDtype* dtype = FindFileDtype(tensor.dtype);
  if (dtype == nullptr)
    return Invalid("tensor {} has the unknown dtype {}", Quoted(tensor.name), Quoted(tensor.dtype));
  v1::Blob blob = MakeBlob(tensor.name, dtype->dtype, tensor.shape);
  TK_RETURN_IF_ERROR(CheckBlob(blob));
  if (const Status status = CheckFillsBytes(blob.dtype(), tensor.shape); !status.ok())
    return Annotate(status, Describe(blob));
  if (tensor.end < tensor.begin || tensor.end - tensor.begin != BlobBytes(blob)) {
    return Invalid("{} needs {} bytes for its shape {}, but its data_offsets are [{}, {}]",
                   Describe(blob), BlobBytes(blob), FormatShape(tensor.shape), tensor.begin,
                   tensor.end);
  }
  return blob;
}

Status Parse(const ParseContext& /*context*/, Contents& contents) {
  TK_ASSIGN_OR_RETURN(Header header, Header::Read(*contents.input));
  std::ranges::stable_sort(header.tensors, {}, [](const Header::Tensor& tensor) {
    return std::pair(tensor.begin, tensor.end);
  });
  contents.file.set_has_metadata(header.metadata.size() > header.metadata.count(kFrameworkKey));

  const uint64_t data_start = header.data_start;
  uint64_t end = 0;
  for (const Header::Tensor& tensor : header.tensors) {
    TK_ASSIGN_OR_RETURN(v1::Blob blob, BlobOf(tensor));
    if (tensor.begin < end)
      return Invalid("{} overlaps {}", Describe(blob),
                     Describe(*contents.manifest.blobs().rbegin()));
    if (tensor.begin > end)
      return Invalid("there is a gap of {} before {}", Counted(tensor.begin - end, "byte"),
                     Describe(blob));
    TK_RETURN_IF_ERROR(
        contents.AddInPlace(std::move(blob), data_start + end, v1::BYTE_ORDER_LITTLE).status());
    end = tensor.end;
  }
  const uint64_t rest = contents.input->size() - data_start - end;
  if (rest > 0)
    return Invalid("the file goes on for {} after its last tensor", Counted(rest, "byte"));
  return OkStatus();
}

// PyTorch counts pairs of 4-bit floats, and safetensors single ones.
std::pair<v1::Dtype, Dims> AsInFile(const WantedTensor& tensor) {
  Dims shape = tensor.entry.shape;
  if (tensor.dtype != v1::DTYPE_FLOAT4_E2M1FN_X2 || shape.empty()) return {tensor.dtype, shape};
  shape.back() *= 2;
  return {v1::DTYPE_FLOAT4_E2M1FN, shape};
}

Status CheckHolds(const WantedTensor& tensor, const v1::Blob& /*blob*/) {
  const auto [dtype, shape] = AsInFile(tensor);

  if (tensor.name == kMetadataKey) return Invalid("the name is reserved");
  if (FindFileDtype(dtype) == nullptr) return NoSuchDtype(dtype);
  return CheckFillsBytes(dtype, shape);
}

StatusOr<Output> Compose(const Composition& composition) {
  Header header;
  if (composition.original) {
    TK_ASSIGN_OR_RETURN(Header old, Header::Read(*composition.original));
    header.metadata = std::move(old.metadata);
  }
  // Hugging Face's loaders require this entry.
  if (header.metadata.empty()) header.metadata = {{"format", "pt"}};

  std::vector<WantedTensor> tensors = composition.tensors;
  std::ranges::sort(tensors, {}, &WantedTensor::name);
  std::ranges::stable_sort(tensors, std::greater(), [](const WantedTensor& tensor) {
    return FindFileDtype(AsInFile(tensor).first);
  });
  for (uint64_t end = 0; const WantedTensor& tensor : tensors) {
    auto [dtype, shape] = AsInFile(tensor);
    const uint64_t begin = std::exchange(end, end + TensorBytes(dtype, shape));
    header.tensors.push_back(
        {tensor.name, std::string(FindFileDtype(dtype)->name), std::move(shape), begin, end});
  }

  TK_ASSIGN_OR_RETURN(const std::string start, header.SerializeWithLength());
  Output output;
  output.Add(start);
  for (const WantedTensor& tensor : tensors) output.Add(tensor.Whole(v1::BYTE_ORDER_LITTLE));
  return output;
}

StatusOr<Leftovers> FindMetadataEntries(const PushedFilePtr& pushed) {
  TK_ASSIGN_OR_RETURN(Header header, Header::Read(*pushed));
  header.metadata.erase(kFrameworkKey);
  Leftovers leftovers;
  for (auto& [key, value] : header.metadata)
    leftovers["metadata " + key] = InputOf(std::move(value));
  return leftovers;
}

}  // namespace

const Format kFormat = {.name = "safetensors",
                        .extensions = {".safetensors"},
                        .owns_extensions = true,
                        .recognize = Recognize,
                        .parse = Parse,
                        .check_holds = CheckHolds,
                        .compose = Compose,
                        .find_leftovers = FindMetadataEntries};

}  // namespace tensorkeep::formats::safetensors
