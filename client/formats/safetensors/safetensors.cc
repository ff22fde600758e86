#include "client/formats/safetensors/safetensors.h"

#include <algorithm>

#include "client/formats/safetensors/dtypes.h"
#include "client/formats/safetensors/header.h"
#include "core/dtype.h"
#include "core/manifest_check.h"
#include "core/text.h"

namespace tensorkeep::formats::safetensors {
namespace {

constexpr uint64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

bool Recognize(Bytes head) {
  ByteReader reader(head);
  const auto length = reader.TakeLittle<uint64_t>();
  return length <= kMaxHeaderBytes && AsText(reader.rest()).starts_with('{');
}

// The format has no room for the unused end of a last byte.
Status CheckFillsBytes(v1::Dtype dtype, DimsView shape) {
  if (Product(shape) % InfoOf(dtype).unit_elements == 0) return OkStatus();
  return Invalid("{} values of {} do not fill whole bytes", Product(shape), InfoOf(dtype).name);
}

StatusOr<v1::Blob> BlobOf(const Header::Tensor& tensor) {
  const FileDtype* dtype = FindFileDtype(tensor.dtype);
  if (dtype == nullptr)
    return Invalid("tensor {} has the unknown dtype {}", Quoted(tensor.name), Quoted(tensor.dtype));
  v1::Blob blob;
  blob.set_name(tensor.name);
  blob.set_dtype(dtype->dtype);
  blob.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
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

StatusOr<std::string> ReadHeaderText(File& file, uint64_t size) {
  if (size < kLengthBytes)
    return Invalid("the file is cut short: it has only {}", Counted(size, "byte"));
  std::string text(kLengthBytes, '\0');
  TK_RETURN_IF_ERROR(file.ReadAt(0, AsMutableBytes(text)));
  const auto length = LoadLittle<uint64_t>(AsBytes(text).data());
  if (length > kMaxHeaderBytes) {
    return Invalid(
        "it is not a safetensors file: its header would have {} bytes, and the limit is {}", length,
        kMaxHeaderBytes);
  }
  if (length > size - kLengthBytes) {
    return Invalid("the file is cut short: its header needs {} bytes, but it ends after {}", length,
                   size - kLengthBytes);
  }
  text.resize(length);
  TK_RETURN_IF_ERROR(file.ReadAt(kLengthBytes, AsMutableBytes(text)));
  return text;
}

StatusOr<std::vector<FileTensor>> Parse(File& file, uint64_t size) {
  TK_ASSIGN_OR_RETURN(const std::string text, ReadHeaderText(file, size));
  TK_ASSIGN_OR_RETURN(Header header, Header::Parse(text));
  std::ranges::stable_sort(header.tensors, {}, [](const Header::Tensor& tensor) {
    return std::pair(tensor.begin, tensor.end);
  });

  const uint64_t data_start = kLengthBytes + text.size();
  const uint64_t data_size = size - data_start;
  std::vector<FileTensor> tensors;
  uint64_t end = 0;
  for (const Header::Tensor& tensor : header.tensors) {
    TK_ASSIGN_OR_RETURN(v1::Blob blob, BlobOf(tensor));
    if (tensor.begin < end)
      return Invalid("{} overlaps {}", Describe(blob), Describe(tensors.back().blob));
    if (tensor.begin > end)
      return Invalid("there is a gap of {} before {}", Counted(tensor.begin - end, "byte"),
                     Describe(blob));
    if (tensor.end > data_size) {
      return Invalid("the file is cut short: {} needs {} bytes, but the file ends after {}",
                     Describe(blob), BlobBytes(blob), data_size - end);
    }
    end = tensor.end;
    tensors.push_back({std::move(blob), data_start + tensor.begin, v1::BYTE_ORDER_LITTLE});
  }
  if (end < data_size)
    return Invalid("the file goes on for {} after its last tensor",
                   Counted(data_size - end, "byte"));
  return tensors;
}

// PyTorch counts pairs of 4-bit floats, and safetensors single ones.
std::pair<v1::Dtype, Dims> AsInFile(const WantedTensor& tensor) {
  Dims shape = tensor.from.entry.shape;
  if (tensor.from.dtype != v1::DTYPE_FLOAT4_E2M1FN_X2 || shape.empty())
    return {tensor.from.dtype, shape};
  shape.back() *= 2;
  return {v1::DTYPE_FLOAT4_E2M1FN, shape};
}

Status CheckHolds(const WantedTensor& tensor) {
  const auto [dtype, shape] = AsInFile(tensor);
  if (dtype == v1::DTYPE_OPAQUE) return Invalid("it is not a tensor");
  if (tensor.name == kMetadataKey) return Invalid("the name is reserved");
  if (FindFileDtype(dtype) == nullptr) return Invalid("the format has no {}", InfoOf(dtype).name);
  return CheckFillsBytes(dtype, shape);
}

StatusOr<std::vector<OutputPiece>> Compose(std::vector<WantedTensor> tensors,
                                           std::string_view old_framing) {
  // Hugging Face's loaders insist on this entry.
  Header header{.metadata = {{"format", "pt"}}};
  if (old_framing.size() > kLengthBytes) {
    TK_ASSIGN_OR_RETURN(Header old, Header::Parse(old_framing.substr(kLengthBytes)));
    if (!old.metadata.empty()) header.metadata = std::move(old.metadata);
  }

  std::ranges::sort(tensors, {}, &WantedTensor::name);
  std::ranges::stable_sort(tensors, std::greater(), [](const WantedTensor& tensor) {
    return FindFileDtype(AsInFile(tensor).first);
  });
  std::vector<OutputPiece> pieces(1);
  uint64_t end = 0;
  for (WantedTensor& tensor : tensors) {
    auto [dtype, shape] = AsInFile(tensor);
    const uint64_t size = TensorBytes(dtype, shape);
    header.tensors.push_back({std::move(tensor.name), std::string(FindFileDtype(dtype)->name),
                              std::move(shape), end, end + size});
    pieces.push_back({.from = std::move(tensor.from), .size = size});
    end += size;
  }

  const std::string text = header.Serialize();
  if (text.size() > kMaxHeaderBytes)
    return Invalid("the header would have {} bytes; the format's limit is {}", text.size(),
                   kMaxHeaderBytes);
  AppendLittle(uint64_t{text.size()}, pieces[0].literal);
  pieces[0].literal += text;
  return pieces;
}

}  // namespace

const Format kFormat = {"safetensors", ".safetensors", Recognize, Parse, CheckHolds, Compose};

}  // namespace tensorkeep::formats::safetensors
