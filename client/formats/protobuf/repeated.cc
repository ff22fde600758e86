#include "client/formats/protobuf/repeated.h"

#include <algorithm>

#include "client/formats/io/packing.h"
#include "core/base/text.h"
#include "core/manifest/manifest.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::protobuf {
namespace {

constexpr uint64_t kNumbersPerMark = 1 << 14;

// The numbers of a run, as a little-endian array. Reads must cover whole numbers.
class UnpackedNumbers final : public Input {
 public:
  // `marks` has the offset in the file of every kNumbersPerMark-th number.
  UnpackedNumbers(InputPtr file, v1::Packing packing, size_t width, uint64_t count,
                  std::vector<uint64_t> marks)
      : Input(count * width),
        file_(std::move(file)),
        packing_(std::move(packing)),
        width_(width),
        marks_(std::move(marks)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    if (into.empty()) return OkStatus();
    const uint64_t first = offset / width_;
    Reader reader(*file_, "a tensor", marks_[first / kNumbersPerMark]);
    for (uint64_t skipped = first % kNumbersPerMark; skipped > 0; --skipped) Next(reader);
    for (size_t at = 0; at < into.size(); at += width_) {
      const uint64_t number = Next(reader);
      for (size_t i = 0; i < width_; ++i) into[at + i] = static_cast<std::byte>(number >> (8 * i));
    }
    return reader.status();
  }

 private:
  uint64_t Next(Reader& reader) const {
    if (!packing_.prefix().empty()) ReadVarint(reader);
    return packing_.varint() ? ReadVarint(reader) : reader.Number(width_);
  }

  const InputPtr file_;
  const v1::Packing packing_;
  const size_t width_;
  const std::vector<uint64_t> marks_;
};

Wire WireOf(Element element) {
  constexpr Wire kWires[] = {Wire::kBytes, Wire::kFixed32, Wire::kFixed64, Wire::kVarint};
  return kWires[static_cast<size_t>(element)];
}

}  // namespace

void Runs::Add(const Field& field) {
  if (field.wire == Wire::kBytes) {
    runs_.push_back({field.number, field.wire, field.body});
  } else if (!runs_.empty() && runs_.back().number == field.number &&
             runs_.back().wire == field.wire && runs_.back().bytes.end == field.tag_offset) {
    runs_.back().bytes.end = field.body.end;
  } else {
    runs_.push_back({field.number, field.wire, {field.tag_offset, field.body.end}});
  }
}

std::vector<Run> Runs::Of(uint64_t number) const {
  std::vector<Run> runs;
  std::ranges::copy_if(runs_, std::back_inserter(runs),
                       [&](const Run& run) { return run.number == number; });
  return runs;
}

Status ValueGatherer::AddNumbers(Reader& reader, const std::vector<Run>& runs, Element element) {
  for (const Run& run : runs) {
    const Status status = AddRun(reader, run, element);
    if (!status.ok()) return Annotate(status, Describe(BlobAt(contents_.manifest, blob_)));
  }
  return OkStatus();
}

Status ValueGatherer::AddRun(Reader& reader, const Run& run, Element element) {
  const size_t width = NumberBytes(dtype_);
  const bool tagged = run.wire != Wire::kBytes;
  if (tagged && run.wire != WireOf(element)) return Invalid("its values have the wrong wire type");
  if (!tagged && element != Element::kVarint) {
    if (run.bytes.size() % width != 0) return Invalid("its values end within a number");
    Place(run, run.bytes.size(), nullptr);
    parts_.push_back(PartOf(contents_.input, run.bytes.begin, run.bytes.size()));
    size_ += run.bytes.size();
    return OkStatus();
  }

  v1::Packing packing;
  packing.set_varint(element == Element::kVarint);
  if (tagged) packing.set_prefix(Tag(run.number, run.wire));
  packing.set_size(run.bytes.size());
  std::vector<uint64_t> marks;
  uint64_t count = 0;
  uint64_t repacked_size = 0;
  bool fits = true;
  for (reader.Seek(run.bytes.begin); reader.position() < run.bytes.end && reader.ok(); ++count) {
    if (count % kNumbersPerMark == 0) marks.push_back(reader.position());
    if (tagged) ReadVarint(reader);
    const uint64_t number = packing.varint() ? ReadVarint(reader) : reader.Number(width);
    repacked_size += packing.prefix().size() + (packing.varint() ? VarintBytes(number) : width);
    fits &= !packing.varint() || Widen(dtype_, number) == number;
  }
  TK_RETURN_IF_ERROR(reader.status());
  if (reader.position() != run.bytes.end) return Invalid("its values end within a number");
  // If packing the values again would not reproduce these bytes, they stay in the framing.
  if (fits && repacked_size == run.bytes.size()) Place(run, count * width, &packing);
  parts_.push_back(std::make_shared<UnpackedNumbers>(contents_.input, std::move(packing), width,
                                                     count, std::move(marks)));
  size_ += count * width;
  return OkStatus();
}

void ValueGatherer::Place(const Run& run, uint64_t size, const v1::Packing* packing) {
  const uint64_t unit = InfoOf(dtype_).unit_bytes;
  if (size_ % unit != 0 || size % unit != 0) return;
  v1::FileRange& range = contents_.Place(blob_, run.bytes.begin).range;
  range.set_offset(size_);
  range.set_size(size);
  if (dtype_ != BlobAt(contents_.manifest, blob_).dtype()) range.set_dtype(dtype_);
  if (packing != nullptr) *range.mutable_packing() = *packing;
}

Status ValueGatherer::Finish() {
  const v1::Blob& blob = BlobAt(contents_.manifest, blob_);
  const Dims shape = AddressableShape(blob);
  if (size_ != TensorBytes(dtype_, shape)) {
    return Invalid("{} needs {} bytes for its shape {}, but the file has values for {}",
                   Describe(blob), TensorBytes(dtype_, shape), FormatShape(shape), size_);
  }
  contents_.locations[blob_] = {dtype_,
                                {{Join(std::move(parts_)), 0, kCanonicalOrder, UnitsOf(blob)}}};
  return OkStatus();
}

Status AddStrings(Contents& contents, v1::Blob blob, const std::vector<Run>& runs) {
  if (CheckedProduct(ToDims(blob.shape())) != runs.size()) {
    return Invalid("{} has the shape {}, but {}", Describe(blob), FormatShape(ToDims(blob.shape())),
                   Counted(runs.size(), "string"));
  }
  std::vector<InputPtr> parts;
  for (const Run& run : runs) {
    std::string length;
    AppendLittle(run.bytes.size(), length);
    parts.push_back(InputOf(std::move(length)));
    parts.push_back(PartOf(contents.input, run.bytes.begin, run.bytes.size()));
  }
  InputPtr strings = Join(std::move(parts));
  blob.set_size(strings->size());
  return contents.AddBlob(std::move(blob), std::move(strings)).status();
}

}  // namespace tensorkeep::formats::protobuf
