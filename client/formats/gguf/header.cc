#include "client/formats/gguf/header.h"

#include <algorithm>

#include "client/formats/io/reader.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace tensorkeep::formats::gguf {
namespace {

// Real headers reach tens of megabytes, because they hold the tokenizer.
constexpr uint64_t kMaxHeaderBytes = 128 * kMiB;
constexpr uint64_t kMaxPairs = 1 << 16;

constexpr uint64_t kStringType = 8;
constexpr uint64_t kArrayType = 9;
// The size of a value, indexed by type. It is zero for strings and arrays.
constexpr size_t kValueBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

class HeaderReader {
 public:
  // `mirror` is empty, or a copy of the header in which the reader byte-swaps each number that it
  // reads.
  HeaderReader(const Input& file, MutableBytes mirror)
      : reader_(file, "its header"), mirror_(mirror) {}

  StatusOr<Header> Read() {
    TK_RETURN_IF_ERROR(ReadVersion());
    const uint64_t tensor_count = Number(8);
    const uint64_t pair_count = Number(8);
    if (tensor_count > kMaxBlobsAndViews || pair_count > kMaxPairs) {
      return Invalid("it claims {} tensors and {} keys; the limits are {} and {}", tensor_count,
                     pair_count, kMaxBlobsAndViews, kMaxPairs);
    }
    while (header_.pairs.size() < pair_count && reader_.ok()) {
      Header::Pair& pair = header_.pairs.emplace_back(Header::Pair{.begin = reader_.position()});
      pair.key = Name();
      pair.number = Value(Number(4), 0);
      pair.end = reader_.position();
    }
    while (header_.tensors.size() < tensor_count && reader_.ok()) ReadTensor();
    TK_RETURN_IF_ERROR(reader_.status());

    header_.size = reader_.position();
    header_.alignment = header_.FindNumber(kAlignmentKey).value_or(header_.alignment);
    if (header_.alignment == 0 || header_.alignment > kMiB)
      return Invalid("its {} is {}, not from 1 to 1 MiB", kAlignmentKey, header_.alignment);
    return std::move(header_);
  }

 private:
  Status ReadVersion() {
    const std::string magic = reader_.Text(kMagic.size());
    if (reader_.Number(2) == 0) header_.order = v1::BYTE_ORDER_BIG;
    reader_.Seek(kMagic.size());
    const uint64_t version = Number(4);
    TK_RETURN_IF_ERROR(reader_.status());
    if (magic == "FUGG")
      return Invalid("a faulty converter reversed its magic number; convert the original again");
    if (magic != kMagic) return Invalid("it is not a GGUF file: it does not begin with GGUF");
    if (version == 2 || version == 3) return OkStatus();
    return Invalid("it is GGUF of version {}; versions 2 and 3 are read", version);
  }

  uint64_t Number(size_t width) {
    const uint64_t at = reader_.position();
    if (at > kMaxHeaderBytes) reader_.Fail(Invalid("its header exceeds the limit of 128 MiB"));
    const uint64_t number = reader_.Number(width, header_.order);
    if (reader_.ok() && !mirror_.empty()) std::ranges::reverse(mirror_.subspan(at, width));
    return number;
  }

  std::string Name() {
    const uint64_t size = Number(8);
    if (size > kMaxNameBytes)
      reader_.Fail(
          Invalid("a name in its header has {} bytes; the limit is {}", size, kMaxNameBytes));
    return reader_.Text(size);
  }

  uint64_t Value(uint64_t type, uint64_t depth) {
    if (type >= std::size(kValueBytes) || depth > kMaxStateDepth) {
      reader_.Fail(Invalid("key {} has the unknown type {}, or arrays nested too deeply",
                           Quoted(header_.pairs.back().key), type));
    } else if (type == kStringType) {
      reader_.Skip(Number(8));
    } else if (type == kArrayType) {
      const uint64_t element = Number(4);
      const uint64_t count = Number(8);
      // Each element takes at least one byte, so fail early on an impossible count.
      if (count > reader_.remaining()) reader_.Skip(count);
      for (uint64_t i = 0; i < count && reader_.ok(); ++i) Value(element, depth + 1);
    } else {
      return Number(kValueBytes[type]);
    }
    return 0;
  }

  void ReadTensor() {
    Header::Tensor& tensor = header_.tensors.emplace_back(Name());
    const uint64_t rank = Number(4);
    if (rank > kMaxRank)
      reader_.Fail(Invalid("tensor {} has the rank {}; the limit is {}", Quoted(tensor.name), rank,
                           kMaxRank));
    while (tensor.shape.size() < rank && reader_.ok()) tensor.shape.push_back(Number(8));
    std::ranges::reverse(tensor.shape);
    tensor.type = Number(4);
    tensor.offset = Number(8);
  }

  Reader reader_;
  const MutableBytes mirror_;
  Header header_;
};

}  // namespace

StatusOr<Header> Header::Read(const Input& file) { return HeaderReader(file, {}).Read(); }

StatusOr<std::string> Header::TextIn(const Input& file, v1::ByteOrder to) const {
  if (size > 2 * kMaxHeaderBytes) return Invalid("its header exceeds the limit of 128 MiB");
  TK_ASSIGN_OR_RETURN(std::string text, ReadUpTo(file, 0, size));
  if (to != order) TK_RETURN_IF_ERROR(HeaderReader(file, AsMutableBytes(text)).Read().status());
  return text;
}

std::optional<uint64_t> Header::FindNumber(std::string_view key) const {
  const auto found = std::ranges::find(pairs, key, &Pair::key);
  return found == pairs.end() ? std::nullopt : std::optional(found->number);
}

}  // namespace tensorkeep::formats::gguf
