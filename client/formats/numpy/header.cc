#include "client/formats/numpy/header.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "client/formats/numpy/literal.h"
#include "client/formats/pickle/opcodes.h"
#include "client/formats/uninterpreted.h"
#include "core/base/limits.h"
#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::numpy {
namespace {

constexpr uint64_t kMaxHeaderBytes = kMiB;

struct TypeCode {
  std::string_view code;
  v1::Dtype dtype;
};

constexpr TypeCode kTypeCodes[] = {
    {"b1", v1::DTYPE_BOOL},      {"i1", v1::DTYPE_INT8},        {"i2", v1::DTYPE_INT16},
    {"i4", v1::DTYPE_INT32},     {"i8", v1::DTYPE_INT64},       {"u1", v1::DTYPE_UINT8},
    {"u2", v1::DTYPE_UINT16},    {"u4", v1::DTYPE_UINT32},      {"u8", v1::DTYPE_UINT64},
    {"f2", v1::DTYPE_FLOAT16},   {"f4", v1::DTYPE_FLOAT32},     {"f8", v1::DTYPE_FLOAT64},
    {"c8", v1::DTYPE_COMPLEX64}, {"c16", v1::DTYPE_COMPLEX128},
};

std::optional<Dims> ShapeOf(const Literal& literal) {
  Dims shape;
  for (const Literal& item : literal.items) {
    const auto extent = ParseUnsigned(item.text.substr(0, item.text.find('L')));
    if (!extent) return std::nullopt;
    shape.push_back(*extent);
  }
  return literal.opening == '(' && CheckedProduct(shape) ? std::optional(shape) : std::nullopt;
}

// Returns the size of an element, or nullopt if the array's data is a pickle or the size is
// unknown.
std::optional<uint64_t> ItemBytes(const Literal& descr) {
  if (descr.opening != '[') {
    // An order mark, a kind, a size, and perhaps a unit in brackets.
    const std::string_view code = descr.text.substr(0, descr.text.find('['));
    if (code.size() < 3 || code[1] == 'O') return std::nullopt;
    const std::optional<uint64_t> size = ParseUnsigned(code.substr(2));
    return size ? CheckedProduct(Dims{*size, code[1] == 'U' ? 4U : 1U}) : std::nullopt;
  }
  uint64_t total = 0;
  for (const Literal& field : descr.items) {  // A name, a descr, and perhaps a shape.
    const auto size = field.items.size() < 2 ? std::nullopt : ItemBytes(field.items[1]);
    std::optional<Dims> shape = field.items.size() > 2 ? ShapeOf(field.items[2]) : Dims();
    if (!size || !shape) return std::nullopt;
    shape->push_back(*size);
    total += std::min(CheckedProduct(*shape).value_or(kMaxCheckpointBytes), kMaxCheckpointBytes);
  }
  return total;
}

uint64_t UntypedBytes(const Literal& descr) {
  const std::string_view code = descr.text.substr(descr.text.empty() ? 0 : 1);
  // ml_dtypes writes these two codes for float8_e5m2 and complex32.
  const bool is_untyped = code.starts_with('V') || code == "f1" || code == "c4";
  return is_untyped ? ItemBytes(descr).value_or(0) : 0;
}

// A field without a name is padding.
bool HasUntypedField(const Literal& descr) {
  return std::ranges::any_of(descr.items, [](const Literal& field) {
    if (field.items.size() < 2 || (field.items[0].text.empty() && field.items[0].items.empty()))
      return false;
    const Literal& type = field.items[1];
    return type.opening == '[' ? HasUntypedField(type) : UntypedBytes(type) > 1;
  });
}

Status Interpret(const Literal& descr, Header& header) {
  const bool marked = descr.text.starts_with('<') || descr.text.starts_with('>');
  const auto* type =
      std::ranges::find(kTypeCodes, descr.text.substr(descr.text.empty() ? 0 : 1), &TypeCode::code);
  if (type == std::end(kTypeCodes)) {
    header.kind = descr.opening == '[' ? std::string(unread::kRecordArray)
                                       : std::string(unread::kArrayOfType) + Quoted(descr.text);
    header.untyped_bytes = UntypedBytes(descr);
    header.has_untyped_field = HasUntypedField(descr);
    if (header.untyped_bytes < 2) return OkStatus();
  } else {
    header.dtype = type->dtype;
    if (InfoOf(type->dtype).unit_bytes == 1) return OkStatus();
    if (!marked) return Invalid("its type {} does not state a byte order", Quoted(descr.text));
  }
  if (marked) header.order = descr.text[0] == '>' ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE;
  header.order_mark = descr.text.data() - header.text.data();
  return OkStatus();
}

Status FindEnd(const Input& array, const Literal& descr, Header& header) {
  if (const std::optional<uint64_t> item = ItemBytes(descr)) {
    const std::optional<uint64_t> size = CheckedProduct(Dims{Product(header.shape), *item});
    if (!size) return Invalid("the size of shape {} overflows", FormatShape(header.shape));
    header.end = header.text.size() + *size;
    return CheckRoom(array, header.text.size(), *size, "the array");
  }
  Reader reader(array, "its pickled objects", header.text.size());
  while (reader.ok() &&
         pickle::ReadInstruction(reader, v1::BYTE_ORDER_LITTLE).op != pickle::Op::kStop) {
  }
  header.end = reader.position();
  return reader.status();
}

}  // namespace

StatusOr<Header> Header::Read(const Input& array) {
  Reader reader(array, "its header");
  if (reader.Text(kMagic.size()) != kMagic && reader.ok())
    return Invalid("it is not a NumPy array");
  const uint64_t version = reader.Number(2);
  const uint64_t size = reader.Number(version == 1 ? 2 : 4);
  TK_RETURN_IF_ERROR(reader.status());
  if (version < 1 || version > 3) return Invalid("it is a NumPy array of an unknown version");
  if (size > kMaxHeaderBytes)
    return Invalid("its header has {} bytes; the limit is {}", size, kMaxHeaderBytes);
  const uint64_t start = reader.position();
  reader.Seek(0);
  Header header = {.text = reader.Text(start + size)};
  TK_RETURN_IF_ERROR(reader.status());

  const Literal dict =
      Literal::Parse(std::string_view(header.text).substr(start)).value_or(Literal());
  const Literal* descr = dict.Find("descr");
  const Literal* fortran = dict.Find("fortran_order");
  const Literal* extents = dict.Find("shape");
  const std::optional<Dims> shape = extents == nullptr ? std::nullopt : ShapeOf(*extents);
  if (descr == nullptr || fortran == nullptr || !shape ||
      (fortran->text != "True" && fortran->text != "False"))
    return Invalid("its header is not a dict with a valid descr, fortran_order and shape");
  header.shape = *shape;
  header.fortran_order = fortran->text == "True";
  TK_RETURN_IF_ERROR(Interpret(*descr, header));
  TK_RETURN_IF_ERROR(FindEnd(array, *descr, header));
  return header;
}

bool Header::HasDtype(v1::Dtype dtype) {
  return std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype) != std::end(kTypeCodes);
}

std::string Header::Compose(v1::Dtype dtype, DimsView shape, v1::ByteOrder order) {
  constexpr uint64_t kPrefixBytes = 10;
  const char ordered = order == v1::BYTE_ORDER_BIG ? '>' : '<';
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 InfoOf(dtype).unit_bytes == 1 ? '|' : ordered,
                                 std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype)->code,
                                 fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  dict.resize(RoundUp(kPrefixBytes + dict.size() + 1, 64) - kPrefixBytes - 1, ' ');
  std::string text(kMagic);
  AppendLittle(uint16_t{1}, text);
  AppendLittle(static_cast<uint16_t>(dict.size() + 1), text);
  return text + dict + '\n';
}

std::string Header::TextIn(v1::ByteOrder to) const {
  std::string marked = text;
  if (order != v1::BYTE_ORDER_UNSPECIFIED || untyped_bytes > 1)
    marked[order_mark] = to == v1::BYTE_ORDER_BIG ? '>' : '<';
  return marked;
}

}  // namespace tensorkeep::formats::numpy
