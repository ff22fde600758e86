#include <algorithm>
#include <map>

#include "client/formats/caffe2/caffe2.h"
#include "client/formats/caffe2/dtypes.h"
#include "client/formats/caffe2/minidb.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::caffe2 {
namespace {

using protobuf::Field;
using protobuf::Span;

constexpr uint64_t kMaxKeyBytes = kMaxNameBytes + 32;

// Detects the byte order from the first key's length, whose two high bytes are always zero.
v1::ByteOrder OrderOfLengths(std::string_view head) {
  return head.starts_with(std::string_view("\0\0", 2)) ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE;
}

// The first value is a BlobProto, which begins with the name that its key begins with.
bool RecognizeMinidb(std::string_view head) {
  const InputPtr input = InputOf(std::string(head));
  Reader reader(*input, "");
  const uint64_t key_size = reader.Number(4, OrderOfLengths(head));
  reader.Skip(4);
  const std::string key = reader.Text(key_size);
  const bool has_name = reader.Byte() == '\x0A';
  return has_name && !key.empty() && key.starts_with(reader.Text(protobuf::ReadVarint(reader))) &&
         reader.ok();
}

// A TensorProto: elements [begin, end) of a tensor.
struct Chunk {
  std::vector<uint64_t> dims;
  uint64_t data_type = 1;
  uint64_t data_format = 0;
  std::string device;
  uint64_t begin = 0;
  std::optional<uint64_t> end;
  protobuf::Runs fields;
};

Chunk ReadChunk(Reader& reader, Span message) {
  Chunk chunk;
  protobuf::ForEachField(reader, message, [&](const Field& field) {
    if (field.number == 1) protobuf::ReadIntegers(reader, field, chunk.dims);
    if (field.IsVarint(2)) chunk.data_type = field.value;
    if (field.IsBytes(8)) chunk.device = ReadDevice(reader, field.body);
    if (field.IsVarint(kDataFormatField)) chunk.data_format = field.value;
    if (field.IsBytes(11)) {
      protobuf::ForEachField(reader, field.body, [&](const Field& bound) {
        if (bound.IsVarint(1)) chunk.begin = bound.value;
        if (bound.IsVarint(2)) chunk.end = bound.value;
      }).IgnoreError();
    }
    chunk.fields.Add(field);
  }).IgnoreError();
  // Treat an empty tensor that never had a type as float32.
  if (chunk.data_type == 0 && CheckedProduct(chunk.dims) == 0U) chunk.data_type = 1;
  return chunk;
}

// Sorts the chunks, which threads wrote in any order, and checks that they make one tensor.
Status OrderChunks(const v1::Blob& blob, std::vector<Chunk>& chunks) {
  std::ranges::stable_sort(chunks, {}, &Chunk::begin);
  const uint64_t count = CheckedProduct(chunks[0].dims).value_or(0);
  uint64_t covered = 0;
  for (const Chunk& chunk : chunks) {
    if (chunk.dims != chunks[0].dims || chunk.data_type != chunks[0].data_type ||
        chunk.data_format != chunks[0].data_format) {
      return Invalid("the chunks of {} disagree on its shape or type", Describe(blob));
    }
    if (chunk.begin > covered) break;
    const uint64_t end = chunk.end.value_or(count);
    if (chunk.begin < covered || end < chunk.begin || end > count)
      return Invalid("the chunks of {} overlap, or reach past its end", Describe(blob));
    covered = end;
  }
  if (covered == count) return OkStatus();
  return Invalid("the file is cut short or damaged: no chunk of {} has element {}", Describe(blob),
                 covered);
}

Status AddChunks(const std::string& name, std::vector<Chunk>& chunks, Contents& contents) {
  const DataType& type = *FindDataType(chunks[0].data_type);
  v1::Blob blob = MakeBlob(name, type.dtype, chunks[0].dims);
  blob.set_device(chunks[0].device);
  TK_RETURN_IF_ERROR(OrderChunks(blob, chunks));
  if (type.dtype == v1::DTYPE_STRING) {
    std::vector<protobuf::Run> strings;
    for (const Chunk& chunk : chunks)
      std::ranges::copy(chunk.fields.Of(type.field), std::back_inserter(strings));
    return protobuf::AddStrings(contents, std::move(blob), strings);
  }

  const bool narrowed = chunks[0].data_format == 1 && type.dtype == v1::DTYPE_FLOAT32;
  if (chunks[0].data_format != 0 && !narrowed)
    return Invalid("{} has the unknown data_format {}", Describe(blob), chunks[0].data_format);
  if (narrowed) blob.set_stored_dtype(v1::DTYPE_BFLOAT16);
  const v1::Dtype held = StoredDtype(blob);
  TK_ASSIGN_OR_RETURN(const uint32_t index, contents.AddBlob(std::move(blob)));
  Reader reader(*contents.input, "a tensor");
  protobuf::ValueGatherer values(contents, index, held);
  for (const Chunk& chunk : chunks) {
    if (values.size() != chunk.begin * InfoOf(held).unit_bytes)
      return Invalid("a chunk of tensor {} has more or fewer values than its segment",
                     Quoted(name));
    const auto raw = chunk.fields.Of(narrowed ? kRawDataField : kByteDataField);
    TK_RETURN_IF_ERROR(raw.empty() && !narrowed
                           ? values.AddNumbers(reader, chunk.fields.Of(type.field), type.element)
                           : values.AddNumbers(reader, raw, protobuf::Element::kRaw));
  }
  return values.Finish();
}

Status AddOpaque(const std::string& key, std::string_view type_name, Span bytes,
                 Contents& contents) {
  v1::Blob blob = MakeBlob(key, v1::DTYPE_OPAQUE, {});
  blob.set_type_name(std::string(type_name));
  blob.set_size(bytes.size());
  return contents.AddInPlace(std::move(blob), bytes.begin, kCanonicalOrder).status();
}

Status ReadEntry(Reader& reader, const std::string& key, Span value,
                 std::map<std::string, std::vector<Chunk>>& tensors, Contents& contents) {
  std::string type;
  std::optional<Span> tensor;
  Span content = {value.end, value.end};
  bool has_more = false;
  TK_RETURN_IF_ERROR(protobuf::ForEachField(reader, value, [&](const Field& field) {
    if (field.IsBytes(2)) type = protobuf::ReadName(reader, field.body);
    if (field.IsBytes(3)) tensor = field.body;
    if (field.IsBytes(4)) content = field.body;
    has_more |= field.number > 4;
  }));
  if (type == "Tensor" && tensor) {
    Chunk chunk = ReadChunk(reader, *tensor);
    TK_RETURN_IF_ERROR(reader.status());
    if (FindDataType(chunk.data_type) != nullptr) {
      tensors[key.substr(0, key.find(kChunkMark))].push_back(std::move(chunk));
      return OkStatus();
    }
  }
  const bool is_content =
      !type.empty() && !tensor && !has_more && key.find(kChunkMark) == std::string::npos;
  return is_content ? AddOpaque(key, type, content, contents)
                    : AddOpaque(key, kWholeEntry, value, contents);
}

Status ParseMinidb(const ParseContext& /*context*/, Contents& contents) {
  TK_ASSIGN_OR_RETURN(const std::string head, ReadUpTo(*contents.input, 0, 4));
  const v1::ByteOrder order = OrderOfLengths(head);
  contents.file.set_byte_order(order);
  std::map<std::string, std::vector<Chunk>> tensors;
  for (Reader reader(*contents.input, "an entry"); reader.remaining() > 0;) {
    const uint64_t start = reader.position();
    const uint64_t key_size = reader.Number(4, order);
    const uint64_t value_size = reader.Number(4, order);
    TK_RETURN_IF_ERROR(reader.status());
    if (key_size == 0 || key_size > kMaxKeyBytes || value_size == 0)
      return Invalid(
          "the file is damaged, or of another format: at byte {}, no minidb entry begins", start);
    const std::string key = reader.Text(key_size);
    const Span value = {reader.position(), reader.position() + value_size};
    TK_RETURN_IF_ERROR(reader.status());
    TK_RETURN_IF_ERROR(CheckRoom(*contents.input, value.begin, value_size, "entry " + Quoted(key)));
    TK_RETURN_IF_ERROR(ReadEntry(reader, key, value, tensors, contents));
    reader.Seek(value.end);
  }
  for (auto& [name, chunks] : tensors) TK_RETURN_IF_ERROR(AddChunks(name, chunks, contents));
  return OkStatus();
}

}  // namespace

const Format kMinidb = {.name = "caffe2",
                        .extensions = {".minidb", ".db", ".mdl"},
                        .recognize = RecognizeMinidb,
                        .parse = ParseMinidb,
                        .check_holds = CheckHolds,
                        .compose = Compose};

}  // namespace tensorkeep::formats::caffe2
