// Fuzzing CheckManifest, and whatever relies on it in the server and in a pull.
#include <algorithm>

#include "client/formats/contents.h"
#include "core/format/layout.h"
#include "core/format/planned_segment.h"
#include "core/manifest/check.h"
#include "core/manifest/manifest.h"
#include "core/manifest/state.h"
#include "tensorkeep/v1/save.pb.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/log_silencer.h"
#include "tests/fuzz/targets.h"
#include "tests/support/testing.h"

namespace tensorkeep::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// The values of a blob are what an unknown field of it holds, and then zeros. So a pull finds the
// framing of a real file there.
class ValuesOfBlob final : public formats::Input {
 public:
  static constexpr int kField = 15;

  explicit ValuesOfBlob(const v1::Blob& blob) : Input(BlobBytes(blob)) {
    const google::protobuf::UnknownFieldSet& fields = blob.GetReflection()->GetUnknownFields(blob);
    if (!fields.empty() &&
        fields.field(0).type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
      start_ = fields.field(0).length_delimited();
  }

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    if (!FitsWithin(offset, into.size(), size())) return Finding("reads stay within a blob");
    std::memset(into.data(), 0, into.size());
    if (offset < start_.size())
      CopyBytes(AsBytes(std::string_view(start_).substr(offset, into.size())), into);
    return OkStatus();
  }

 private:
  std::string start_;
};

formats::InputSource SourceOf(const v1::Manifest& manifest) {
  std::vector<formats::BlobLocation> locations;
  for (const v1::Blob& blob : manifest.blobs()) {
    locations.push_back(
        {blob.dtype(),
         {{std::make_shared<ValuesOfBlob>(blob), 0, kCanonicalOrder, UnitsOf(blob)}}});
  }
  return {manifest, std::move(locations)};
}

Status CheckSegment(const Layout& layout, uint32_t number) {
  const Plan& plan = layout.plan;
  uint64_t bytes = 0;
  for (uint32_t position = 0; const Plan::Chunk& chunk : plan.ChunksOf(number)) {
    const Plan::Address address = plan.Locate(chunk);
    if (address.segment != number || address.position != position++)
      return Finding("a chunk is found where it was planned");
    bytes += chunk.size();
  }
  if (bytes != plan.segments()[number].bytes || bytes > layout.segment_bytes)
    return Finding("a segment is as large as its chunks, and within its limit");
  v1::Segment described;
  DescribeSegment(plan, number, described);
  for (const v1::Piece& piece : described.pieces()) {
    if (!Resolve(layout.manifest, SelectionOf(piece.slice()), piece.slice().size()).ok())
      return Finding("writers are asked for slices that exist");
  }
  return OkStatus();
}

Status CheckLookup(const Layout& layout) {
  for (uint64_t id = 0; const Plan::Shard& shard : layout.plan.shards()) {
    const StatusOr<Box> units =
        UnitsOf(BlobAt(layout.manifest, shard.blob), layout.plan.BoxOf(shard));
    if (!units.ok()) return Finding("a shard is whole units");
    if (std::ranges::count(layout.lookup.Find(shard.blob, *units), id++, &Parts::Part::id) != 1)
      return Finding("a shard is found by its own box");
  }
  return OkStatus();
}

Status CheckLayout(const v1::Manifest& manifest) {
  // A plan has an entry for each segment.
  constexpr uint64_t kMostSegments = 1024;
  uint64_t bytes = 0;
  for (const v1::Blob& blob : manifest.blobs()) bytes += BlobBytes(blob);
  if (bytes > kMostSegments * kMaxSegmentBytes) return OkStatus();

  const auto created = Layout::Create(manifest, std::max(kMiB, bytes / kMostSegments));
  if (!created.ok()) return Finding("a valid manifest has a layout");
  const auto decoded = Layout::Decode(AsBytes((*created)->Encode()));
  if (!decoded.ok() || (*decoded)->MaxStoredBytes() != (*created)->MaxStoredBytes())
    return Finding("a layout is read as it was stored");
  const Layout& layout = **decoded;
  if (const size_t count = layout.plan.segments().size(); count > 0) {
    for (const size_t number : {size_t{0}, count / 2, count - 1})
      TK_RETURN_IF_ERROR(CheckSegment(layout, number));
  }
  return CheckLookup(layout);
}

uint64_t NumberNear(uint64_t old, std::mt19937_64& random) {
  const uint64_t power = uint64_t{1} << Between(random, 0, 63);
  const uint64_t choices[] = {0,       1,     old + 1,   old - 1, old * 2,
                              old / 2, power, power - 1, -power,  Between(random, 0, 8)};
  return choices[random() % std::size(choices)];
}

void MutateScalar(Message& message, const FieldDescriptor* field, std::mt19937_64& random) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_UINT64) {
    access.SetUInt64(&message, field, NumberNear(access.GetUInt64(message, field), random));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_UINT32) {
    access.SetUInt32(&message, field, NumberNear(access.GetUInt32(message, field), random));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
    access.SetBool(&message, field, !access.GetBool(message, field));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_ENUM) {
    const auto& type = *field->enum_type();
    access.SetEnum(&message, field, type.value(static_cast<int>(random() % type.value_count())));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    constexpr const char* kWords[] = {
        "",    "a",           "a/b",  "torch",  "torchscript", "gguf",        "npy", "torch-legacy",
        "npz", "safetensors", "onnx", "caffe2", "file",        "caffe2.Entry"};
    access.SetString(&message, field, kWords[random() % std::size(kWords)]);
  }
}

// Changes one field somewhere within the message. Lists hold only messages and 64-bit numbers.
void MutateField(Message& message, std::mt19937_64& random) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  const FieldDescriptor* field = type.field(static_cast<int>(random() % type.field_count()));
  const bool nests = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
  if (!field->is_repeated()) {
    return nests ? MutateField(*access.MutableMessage(&message, field), random)
                 : MutateScalar(message, field, random);
  }
  const int size = access.FieldSize(message, field);
  const int index = static_cast<int>(random() % std::max(size, 1));
  const uint64_t action = size == 0 ? 0 : random() % 8;
  if (action == 0 && nests) {
    Message& added = *access.AddMessage(&message, field);
    if (size > 0) added.CopyFrom(access.GetRepeatedMessage(message, field, index));
    MutateField(added, random);
  } else if (action == 0) {
    access.AddUInt64(&message, field, NumberNear(1, random));
  } else if (action == 1) {
    access.SwapElements(&message, field, index, size - 1);
    access.RemoveLast(&message, field);
  } else if (nests) {
    MutateField(*access.MutableRepeatedMessage(&message, field, index), random);
  } else {
    access.SetRepeatedUInt64(&message, field, index,
                             NumberNear(access.GetRepeatedUInt64(message, field, index), random));
  }
}

std::string ManifestOfPush(const std::string& input) {
  MemoryFolder folder(input);
  const std::unique_ptr<Source> source = Must(folder.Push());
  v1::Manifest manifest = source->manifest();
  for (uint32_t index = 0; v1::Blob& blob : *manifest.mutable_blobs()) {
    std::string values(BlobBytes(blob), '\0');
    Must(source->ReadOne({index++}, AsMutableBytes(values), kCanonicalOrder));
    if (blob.role() == v1::BLOB_ROLE_FRAMING) {
      blob.GetReflection()->MutableUnknownFields(&blob)->AddLengthDelimited(ValuesOfBlob::kField,
                                                                            values);
    }
  }
  return manifest.SerializeAsString();
}

// Four shards of two writers.
std::string ShardedManifest(v1::Dtype dtype, uint64_t width) {
  v1::Manifest manifest;
  *manifest.add_blobs() = formats::MakeBlob("w", dtype, Dims{4, 2 * width});
  for (const uint32_t row : {0, 1}) {
    for (const uint32_t column : {0, 1}) {
      v1::Shard& shard = *manifest.add_shards();
      for (const uint64_t offset : {uint64_t{2} * row, width * column}) shard.add_offset(offset);
      for (const uint64_t extent : {uint64_t{2}, width}) shard.add_shape(extent);
      shard.set_writer(column);
    }
  }
  return manifest.SerializeAsString();
}

}  // namespace

Status FuzzManifest(std::string_view input) {
  const LogSilencer silencer;
  v1::Manifest manifest;
  if (!manifest.ParseFromString(std::string(input))) return Invalid("it is no manifest");
  TK_RETURN_IF_ERROR(CheckManifest(manifest));
  TK_RETURN_IF_ERROR(CheckLayout(manifest));

  v1::Manifest stored;
  State::Of(manifest).StoreIn(stored);
  if (stored.state_size() != std::max(manifest.state_size(), 1))
    return Finding("a state tree has all the nodes");
  const formats::InputSource source = SourceOf(manifest);
  if (const Status status = ReadEnds(source); !status.ok())
    return Finding(fmt::format("each entry can be read: {}", MessageOf(status)));
  return PullInOtherForms(source, input.size());
}

std::vector<std::string> ManifestSeeds() {
  std::vector<std::string> seeds = {ShardedManifest(v1::DTYPE_FLOAT32, kMiB),
                                    ShardedManifest(v1::DTYPE_INT4, 2),
                                    ShardedManifest(v1::DTYPE_Q4_0, 32)};
  for (const auto make :
       {SafetensorsSeeds, TorchSeeds, GgufSeeds, NumpySeeds, OnnxSeeds, Caffe2Seeds}) {
    for (const std::string& input : make()) seeds.push_back(ManifestOfPush(input));
  }
  return seeds;
}

bool MutateManifest(std::string& input, std::mt19937_64& random) {
  const LogSilencer silencer;
  v1::Manifest manifest;
  if (!manifest.ParseFromString(input)) return false;
  MutateField(manifest, random);
  input = manifest.SerializeAsString();
  return true;
}

}  // namespace tensorkeep::fuzz
