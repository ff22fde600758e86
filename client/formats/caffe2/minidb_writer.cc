#include <algorithm>
#include <limits>

#include "client/formats/caffe2/dtypes.h"
#include "client/formats/caffe2/minidb.h"
#include "client/formats/io/entry_reader.h"
#include "client/formats/io/packing.h"
#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::caffe2 {
namespace {

using protobuf::BytesField;
using protobuf::BytesFieldHead;
using protobuf::VarintField;

// Caffe2's default chunk size.
constexpr uint64_t kChunkElements = 1'000'000;
// A value's length is a signed 32-bit number. This leaves room for the fields around its bytes.
constexpr uint64_t kMaxValueBytes = std::numeric_limits<int32_t>::max() - 8 * kKiB;

class MinidbWriter {
 public:
  explicit MinidbWriter(const Composition& composition) : composition_(composition) {}

  StatusOr<Output> Run() {
    if (composition_.tensors.empty()) return Invalid("a minidb needs at least one blob");
    for (const WantedTensor& tensor : composition_.tensors) {
      const v1::Blob& blob = BlobAt(composition_.source.manifest(), tensor.entry.blob);
      if (tensor.dtype == v1::DTYPE_OPAQUE) {
        AddOpaque(tensor, blob);
      } else {
        TK_RETURN_IF_ERROR(tensor.dtype == v1::DTYPE_STRING ? AddStrings(tensor, blob)
                                                            : AddNumbers(tensor, blob));
      }
    }
    return std::move(output_);
  }

 private:
  // Starts an entry whose value is `head`, followed by `rest` bytes that the caller adds.
  void BeginEntry(const std::string& key, const std::string& head, uint64_t rest) {
    std::string lengths;
    AppendNumber(key.size(), 4, composition_.order, lengths);
    AppendNumber(head.size() + rest, 4, composition_.order, lengths);
    output_.Add(lengths + key + head);
  }

  // Starts the entry for elements [begin, end) of a tensor. Its TensorProto ends with `tail`,
  // followed by `rest` bytes that the caller adds.
  void BeginChunk(const WantedTensor& tensor, const v1::Blob& blob, uint64_t begin, uint64_t end,
                  const std::string& tail, uint64_t rest) {
    std::string fields;
    for (const uint64_t extent : tensor.entry.shape) fields += VarintField(1, extent);
    fields += VarintField(2, FindDataType(tensor.dtype)->number) + BytesField(7, tensor.name) +
              BytesField(8, DeviceOptionOf(blob.device())) +
              BytesField(11, VarintField(1, begin) + VarintField(2, end)) + tail;
    BeginEntry(fmt::format("{}{}{}", tensor.name, kChunkMark, begin / kChunkElements),
               BytesField(1, tensor.name) + BytesField(2, "Tensor") +
                   BytesFieldHead(3, fields.size() + rest) + fields,
               rest);
  }

  void AddOpaque(const WantedTensor& tensor, const v1::Blob& blob) {
    const std::string head = blob.type_name() == kWholeEntry
                                 ? ""
                                 : BytesField(1, tensor.name) + BytesField(2, blob.type_name()) +
                                       BytesFieldHead(4, blob.size());
    BeginEntry(tensor.name, head, blob.size());
    output_.Add(tensor.Whole(kCanonicalOrder));
  }

  Status AddStrings(const WantedTensor& tensor, const v1::Blob& blob) {
    std::string bytes(blob.size(), '\0');
    TK_RETURN_IF_ERROR(
        composition_.source.ReadOne({tensor.entry.blob}, AsMutableBytes(bytes), kCanonicalOrder));
    ByteReader strings(AsBytes(bytes));
    const uint64_t count = Product(tensor.entry.shape);
    std::string fields;
    for (uint64_t i = 0; i < count; ++i)
      fields += BytesField(6, AsText(strings.Take(strings.TakeLittle<uint64_t>())));
    if (!strings.ok())
      return Invalid("the lengths of the strings of {} exceed its size", Quoted(tensor.name));
    BeginChunk(tensor, blob, 0, count, fields, 0);
    return OkStatus();
  }

  // Returns the packing of the values as varints. Their total length precedes them in the file, so
  // the values are read twice: here, and when they are written.
  static StatusOr<v1::Packing> MeasureVarints(const EntryReader& reader, const Values& values) {
    std::string numbers(values.size, '\0');
    TK_RETURN_IF_ERROR(
        reader.Read(values.from.offset, AsMutableBytes(numbers), kCanonicalOrder, values.dtype()));
    v1::Packing packing;
    packing.set_varint(true);
    std::string packed;
    Pack(packing, values.dtype(), AsBytes(numbers), packed);
    packing.set_size(packed.size());
    return packing;
  }

  Status AddNumbers(const WantedTensor& tensor, const v1::Blob& blob) {
    const DataType& type = *FindDataType(tensor.dtype);
    const bool narrowed =
        tensor.dtype == v1::DTYPE_FLOAT32 && StoredDtype(blob) == v1::DTYPE_BFLOAT16;
    const v1::Dtype held = narrowed ? v1::DTYPE_BFLOAT16 : tensor.dtype;
    const uint64_t unit = InfoOf(held).unit_bytes;
    // Big-endian Caffe2 refuses wider numbers in byte_data.
    const uint64_t field = narrowed ? kRawDataField : (unit == 1 ? kByteDataField : type.field);

    const EntryReader reader(composition_.source, tensor.entry);
    const uint64_t count = Product(tensor.entry.shape);
    for (uint64_t begin = 0; begin == 0 || begin < count; begin += kChunkElements) {
      const uint64_t end = std::min(count, begin + kChunkElements);
      Values values = {{.entry = tensor.entry, .dtype = held, .offset = begin * unit},
                       (end - begin) * unit};
      if (field == type.field && type.element == protobuf::Element::kVarint) {
        TK_ASSIGN_OR_RETURN(values.packing, MeasureVarints(reader, values));
      }
      const uint64_t size = values.packing ? values.packing->size() : values.size;
      BeginChunk(tensor, blob, begin, end,
                 (narrowed ? VarintField(kDataFormatField, 1) : "") + BytesFieldHead(field, size),
                 size);
      output_.Add(std::move(values));
    }
    return OkStatus();
  }

  const Composition& composition_;
  Output output_;
};

}  // namespace

Status CheckHolds(const WantedTensor& tensor, const v1::Blob& blob) {
  const bool is_opaque = tensor.dtype == v1::DTYPE_OPAQUE;
  if (is_opaque ? blob.type_name().empty() || blob.type_name() == kFileTypeName
                : FindDataType(tensor.dtype) == nullptr) {
    return NoSuchDtype(tensor.dtype);
  }
  if (tensor.name.empty()) return Invalid("a key cannot be empty");
  if (tensor.name.find(kChunkMark) != std::string::npos && blob.type_name() != kWholeEntry)
    return Invalid("Caffe2 would cut the name at {}", Quoted(kChunkMark));
  if (blob.size() > kMaxValueBytes) return Invalid("an entry holds less than 2 GiB");
  return OkStatus();
}

StatusOr<Output> Compose(const Composition& composition) { return MinidbWriter(composition).Run(); }

}  // namespace tensorkeep::formats::caffe2
