#include "client/formats/onnx/six_bit.h"

#include "core/manifest/manifest.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::onnx {
namespace {

constexpr uint64_t kGroupValues = 4;
constexpr uint64_t kGroupBytes = 3;

// Packs values that each have a byte. The first of a group takes the lowest bits.
class PackedSixBits final : public Input {
 public:
  explicit PackedSixBits(InputPtr values)
      : Input(DivideUp(values->size(), kGroupValues) * kGroupBytes), values_(std::move(values)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    const uint64_t first = offset / kGroupBytes;
    const uint64_t count = (DivideUp(offset + into.size(), kGroupBytes) - first) * kGroupValues;
    TK_ASSIGN_OR_RETURN(std::string values, ReadUpTo(*values_, first * kGroupValues, count));
    values.resize(count);
    std::string packed;
    for (uint64_t group = 0; group < count; group += kGroupValues) {
      uint64_t bits = 0;
      for (uint64_t i = 0; i < kGroupValues; ++i)
        bits |= (static_cast<uint64_t>(values[group + i]) & 0x3F) << (6 * i);
      AppendNumber(bits, kGroupBytes, v1::BYTE_ORDER_LITTLE, packed);
    }
    CopyBytes(AsBytes(packed).subspan(offset % kGroupBytes, into.size()), into);
    return OkStatus();
  }

 private:
  const InputPtr values_;
};

}  // namespace

bool IsSixBit(v1::Dtype dtype) {
  return dtype == v1::DTYPE_FLOAT6_E2M3FN || dtype == v1::DTYPE_FLOAT6_E3M2FN;
}

uint64_t PackedBytes(const v1::Blob& blob) {
  return IsSixBit(blob.dtype())
             ? DivideUp(Product(ToDims(blob.shape())) * kGroupBytes, kGroupValues)
             : BlobBytes(blob);
}

void LocatePacked(const InputPtr& file, uint64_t offset, const std::string& data_file,
                  uint32_t blob, Contents& contents) {
  const v1::Blob& described = BlobAt(contents.manifest, blob);
  const uint64_t size = PackedBytes(described);
  InputPtr values = PartOf(file, offset, size);
  if (size < BlobBytes(described))
    values = Join({values, InputOf(std::string(BlobBytes(described) - size, '\0'))});
  contents.locations[blob].extents = {{std::move(values), 0, kCanonicalOrder, UnitsOf(described)}};
  // A truncated last group is not placed, so its bytes also stay in the framing.
  Placement& placement = contents.Place(blob, offset);
  placement.data_file = data_file;
  placement.range.set_size(RoundDown(size, InfoOf(described.dtype()).unit_bytes));
}

Status LocateSixBitNumbers(const std::vector<protobuf::Run>& runs, uint32_t blob,
                           Contents& contents) {
  // Gather the runs as a scratch uint8 tensor. Nothing is placed, so the runs also stay in the
  // framing.
  const v1::Blob& described = BlobAt(contents.manifest, blob);
  Contents bytes = {.input = contents.input};
  TK_ASSIGN_OR_RETURN(
      const uint32_t index,
      bytes.AddBlob(MakeBlob(described.name(), v1::DTYPE_UINT8, ToDims(described.shape()))));
  Reader reader(*contents.input, "a tensor");
  protobuf::ValueGatherer values(bytes, index, v1::DTYPE_UINT8);
  TK_RETURN_IF_ERROR(values.AddNumbers(reader, runs, protobuf::Element::kVarint));
  TK_RETURN_IF_ERROR(values.Finish());
  contents.locations[blob].extents = {
      {std::make_shared<PackedSixBits>(bytes.locations[index].extents[0].input), 0, kCanonicalOrder,
       UnitsOf(described)}};
  return OkStatus();
}

}  // namespace tensorkeep::formats::onnx
