#include "client/formats/gguf/gguf.h"

#include <algorithm>

#include "client/formats/gguf/header.h"
#include "client/formats/io/reader.h"
#include "client/formats/remedy.h"
#include "client/formats/uninterpreted.h"
#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::gguf {
namespace {

// A block type's dtype is this plus ggml's number for it.
constexpr uint64_t kFirstBlockDtype = 100;
constexpr std::pair<uint64_t, v1::Dtype> kPlainTypes[] = {
    {0, v1::DTYPE_FLOAT32},  {1, v1::DTYPE_FLOAT16},   {24, v1::DTYPE_INT8},
    {25, v1::DTYPE_INT16},   {26, v1::DTYPE_INT32},    {27, v1::DTYPE_INT64},
    {28, v1::DTYPE_FLOAT64}, {30, v1::DTYPE_BFLOAT16},
};

// Returns the dtype of a ggml type, or null if the type is unknown or has no known form in `order`.
const DtypeInfo* DtypeOfType(uint64_t type, v1::ByteOrder order) {
  for (const auto& [number, dtype] : kPlainTypes) {
    if (number == type) return &InfoOf(dtype);
  }
  if (kFirstBlockDtype + type > v1::Dtype_MAX) return nullptr;
  const DtypeInfo* info = FindDtype(static_cast<v1::Dtype>(kFirstBlockDtype + type));
  return info != nullptr && CheckDtypeSupportsOrder(info->dtype, order).ok() ? info : nullptr;
}

std::optional<uint64_t> TypeOfDtype(v1::Dtype wanted) {
  if (InfoOf(wanted).kind == DtypeInfo::Kind::kBlock) return wanted - kFirstBlockDtype;
  for (const auto& [number, dtype] : kPlainTypes) {
    if (dtype == wanted) return number;
  }
  return std::nullopt;
}

bool IsSplitKey(const Header::Pair& pair) { return pair.key.starts_with("split."); }

bool Recognize(std::string_view head) {
  return StartsLike(head, kMagic) || head.starts_with("FUGG");
}

// A part of a set is named NAME-00001-of-00003.gguf.
void FindSiblings(const Header& header, const std::string& name, Contents& contents) {
  const uint64_t count = header.FindNumber("split.count").value_or(0) & 0xFFFF;
  const uint64_t own = header.FindNumber("split.no").value_or(0);
  const auto ending = [&](uint64_t part) {
    return fmt::format("-{:05}-of-{:05}.gguf", part + 1, count);
  };
  if (count > 1 && !name.ends_with(ending(own))) {
    contents.LeaveUninterpreted(
        "", fmt::format("its place as part {} of {}, whose other parts were not found", own + 1,
                        count));
    return;
  }
  for (uint64_t part = 0; part < count; ++part) {
    if (part != own)
      contents.siblings.push_back(name.substr(0, name.size() - ending(own).size()) + ending(part));
  }
}

// Returns the byte order of a q8_0 tensor in a big-endian file. The converter of the Python package
// gguf 0.17.1 left the scales little-endian. A scale is never negative, which reveals the order.
StatusOr<v1::ByteOrder> OrderOfScales(const Input& file, uint64_t start, DimsView shape) {
  constexpr uint64_t kSampledBlocks = 32;
  const DtypeInfo& info = InfoOf(v1::DTYPE_Q8_0);
  TK_ASSIGN_OR_RETURN(const std::string blocks,
                      ReadUpTo(file, start, kSampledBlocks * info.unit_bytes));
  if (CheckedProduct(shape).value_or(0) < kSampledBlocks * info.unit_elements)
    return v1::BYTE_ORDER_BIG;
  uint64_t negative_as_big = 0;
  for (size_t at = 0; at + 1 < blocks.size(); at += info.unit_bytes) {
    if ((blocks[at + 1] & 0x80) != 0) return v1::BYTE_ORDER_BIG;
    negative_as_big += (blocks[at] & 0x80) != 0 ? 1 : 0;
  }
  return negative_as_big >= kSampledBlocks / 8 ? v1::BYTE_ORDER_LITTLE : v1::BYTE_ORDER_BIG;
}

Status Parse(const ParseContext& context, Contents& contents) {
  const Input& file = *contents.input;
  TK_ASSIGN_OR_RETURN(Header header, Header::Read(file));
  contents.file.set_byte_order(header.order);
  contents.file.set_has_metadata(std::ranges::any_of(header.pairs, [](const Header::Pair& pair) {
    return !IsSplitKey(pair) && pair.key != kAlignmentKey;
  }));
  FindSiblings(header, context.name, contents);

  std::ranges::stable_sort(header.tensors, {}, &Header::Tensor::offset);
  const uint64_t data_start = RoundUp(header.size, header.alignment);
  uint64_t end = header.size;
  for (const Header::Tensor& tensor : header.tensors) {
    // Offsets are below 2^63 in any file, so the sum cannot overflow.
    const uint64_t start = data_start + std::min(tensor.offset, uint64_t{1} << 63);
    const DtypeInfo* info = DtypeOfType(tensor.type, header.order);
    if (info == nullptr) {
      TK_RETURN_IF_ERROR(CheckRoom(file, start, 1, "tensor " + Quoted(tensor.name)));
      contents.LeaveUninterpreted(
          tensor.name, fmt::format("{}{}, of which no {} form is known", unread::kGgmlType,
                                   tensor.type, NameOf(header.order)));
      continue;
    }
    v1::ByteOrder order = header.order;
    if (order == v1::BYTE_ORDER_BIG && info->dtype == v1::DTYPE_Q8_0) {
      TK_ASSIGN_OR_RETURN(order, OrderOfScales(file, start, tensor.shape));
    }
    TK_ASSIGN_OR_RETURN(
        const uint32_t index,
        contents.AddInPlace(MakeBlob(tensor.name, info->dtype, tensor.shape), start, order));
    const uint64_t size = BlobBytes(BlobAt(contents.manifest, index));
    if (size > 0 && start < end) return Invalid("tensor {} overlaps another", Quoted(tensor.name));
    end = std::max(end, start + size);
  }
  // Some writers omit the final padding entirely. Partial padding means that the file is truncated.
  if (file.size() == end) return OkStatus();
  return CheckRoom(file, end, RoundUp(end, header.alignment) - end, "the last padding");
}

StatusOr<Output> Rewrite(const PushedFilePtr& pushed, const Target& target) {
  if (target.order == pushed->file().byte_order()) return pushed->AsPushed();
  TK_ASSIGN_OR_RETURN(const Header header, Header::Read(*pushed));
  for (const Header::Tensor& tensor : header.tensors) {
    if (DtypeOfType(tensor.type, v1::BYTE_ORDER_BIG) != nullptr) continue;
    const DtypeInfo* info = DtypeOfType(tensor.type, v1::BYTE_ORDER_LITTLE);
    return Suggest(
        Remedy::kKeepSourceOrder,
        Invalid(
            "tensor {} is of {}, which has no known big-endian form", Quoted(tensor.name),
            info != nullptr ? std::string(info->name) : fmt::format("ggml type {}", tensor.type)));
  }
  TK_ASSIGN_OR_RETURN(const std::string text, header.TextIn(*pushed, target.order));
  Output output;
  output.Add(text);
  pushed->CopyTo(output, header.size, pushed->size(), target.order);
  return output;
}

// The limits are those of ggml's reader.
Status CheckHolds(const WantedTensor& tensor, const v1::Blob& /*blob*/) {
  if (!TypeOfDtype(tensor.dtype)) return NoSuchDtype(tensor.dtype);
  if (tensor.name.size() > 63) return Invalid("a name may have 63 bytes at most");
  if (tensor.entry.shape.size() > 4) return Invalid("a tensor may have four dimensions at most");
  return OkStatus();
}

StatusOr<Output> Compose(const Composition& composition) {
  const v1::ByteOrder order = composition.order;
  Header old;
  std::string pairs;
  if (composition.original) {
    TK_ASSIGN_OR_RETURN(old, Header::Read(*composition.original));
    TK_ASSIGN_OR_RETURN(const std::string old_text, old.TextIn(*composition.original, order));
    if (!composition.is_part) std::erase_if(old.pairs, IsSplitKey);
    for (const Header::Pair& pair : old.pairs)
      pairs.append(old_text, pair.begin, pair.end - pair.begin);
  }

  std::string text(kMagic);
  AppendNumber(3, 4, order, text);
  AppendNumber(composition.tensors.size(), 8, order, text);
  AppendNumber(old.pairs.size(), 8, order, text);
  text += pairs;
  for (uint64_t offset = 0; const WantedTensor& tensor : composition.tensors) {
    TK_RETURN_IF_ERROR(Annotate(CheckDtypeSupportsOrder(tensor.dtype, order), Quoted(tensor.name)));
    AppendNumber(tensor.name.size(), 8, order, text);
    text += tensor.name;
    const Dims& shape = tensor.entry.shape;
    AppendNumber(shape.size(), 4, order, text);
    for (size_t d = shape.size(); d-- > 0;) AppendNumber(shape[d], 8, order, text);
    AppendNumber(TypeOfDtype(tensor.dtype).value_or(0), 4, order, text);
    AppendNumber(offset, 8, order, text);
    offset += RoundUp(tensor.Whole(order).size, old.alignment);
  }

  Output output;
  const auto pad = [&] {
    output.AddPadding(RoundUp(output.size(), old.alignment) - output.size(), '\0');
  };
  output.Add(text);
  pad();
  for (const WantedTensor& tensor : composition.tensors) {
    output.Add(tensor.Whole(order));
    pad();
  }
  return output;
}

StatusOr<Leftovers> FindMetadata(const PushedFilePtr& pushed) {
  TK_ASSIGN_OR_RETURN(const Header header, Header::Read(*pushed));
  TK_ASSIGN_OR_RETURN(const std::string text, header.TextIn(*pushed, kCanonicalOrder));
  Leftovers leftovers;
  for (const Header::Pair& pair : header.pairs)
    leftovers["metadata " + pair.key] = InputOf(text.substr(pair.begin, pair.end - pair.begin));
  // Tensors of unknown types lie in the framing after the header.
  if (std::ranges::any_of(pushed->file().uninterpreted(), MayHoldWeights))
    leftovers["tensors of unknown types"] =
        PartOf(pushed, header.size, pushed->size() - header.size);
  return leftovers;
}

}  // namespace

const Format kFormat = {.name = "gguf",
                        .extensions = {".gguf"},
                        .owns_extensions = true,
                        .recognize = Recognize,
                        .parse = Parse,
                        .rewrite = Rewrite,
                        .check_holds = CheckHolds,
                        .compose = Compose,
                        .find_leftovers = FindMetadata};

}  // namespace tensorkeep::formats::gguf
