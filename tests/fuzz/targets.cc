#include "tests/fuzz/targets.h"

#include <algorithm>

#include "client/formats/pickle/opcodes.h"
#include "client/formats/torch/state_reader.h"
#include "core/base/limits.h"
#include "core/format/commit_record.h"
#include "core/format/delta.h"
#include "core/wire/framing.h"
#include "tensorkeep/v1/save.pb.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/log_silencer.h"
#include "tests/support/testing.h"

namespace tensorkeep::fuzz {
namespace {

StatusOr<State> StateOfPickle(const std::string& bytes, v1::ByteOrder order) {
  const formats::InputPtr input = formats::InputOf(bytes);
  formats::Reader reader(*input, "the pickle");
  TK_ASSIGN_OR_RETURN(const auto pickle, formats::pickle::Unpickle(reader, order));
  formats::torch::TensorTable table;
  formats::Contents contents;
  TK_ASSIGN_OR_RETURN(const auto tensors,
                      formats::torch::PickledTensors::Declare(*pickle, "", table));
  return formats::torch::StateReader(tensors, table, contents).Read(*pickle);
}

// Each piece has its own allocation, so that a read past its end is seen.
wire::Payload CutIntoPieces(std::string_view message, uint8_t seed) {
  auto pieces = std::make_shared<std::vector<std::vector<std::byte>>>();
  wire::Payload payload = {.owner = pieces};
  std::minstd_rand random(seed);
  for (Bytes rest = AsBytes(message); !rest.empty(); rest = rest.subspan(pieces->back().size())) {
    const Bytes piece = rest.first(std::min<size_t>(random() % (seed + 2), rest.size()));
    payload.pieces.emplace_back(pieces->emplace_back(piece.begin(), piece.end()));
  }
  return payload;
}

// As a call receives it.
StatusOr<v1::WriteRequest> Receive(const wire::Payload& payload) {
  TK_ASSIGN_OR_RETURN(const wire::SplitMessage split, wire::SplitDataField(payload));
  v1::WriteRequest request;
  if (!request.ParseFromString(split.other_fields)) return Invalid("its other fields are invalid");
  if (!request.data().empty()) return Finding("the data is kept from protobuf");
  for (const Bytes piece : split.data) *request.mutable_data() += AsText(piece);
  return request;
}

// No proto3 message has any, and they are refused.
bool HasGroups(const v1::WriteRequest& request) {
  const google::protobuf::UnknownFieldSet& fields =
      request.GetReflection()->GetUnknownFields(request);
  for (int i = 0; i < fields.field_count(); ++i) {
    if (fields.field(i).type() == google::protobuf::UnknownField::TYPE_GROUP) return true;
  }
  return false;
}

std::vector<std::string> FramingSeeds() {
  v1::WriteRequest request;
  request.set_upload_id("id");
  request.set_segment(300);
  request.add_claims()->set_chunk(5);
  const std::string fields = request.SerializeAsString();
  const std::string unknown = FromHex("a506 01020304  a906 0102030405060708");
  return {"\x01" + fields + wire::DataFieldPrefix(4) + "data",
          "\x20" + wire::DataFieldPrefix(130) + RandomBytes(130, 1) + unknown + fields};
}

// Makes a varint longer than it need be, and may set its highest bits.
bool StretchVarint(std::string& input, std::mt19937_64& random) {
  if (input.empty() || Between(random, 0, 2) != 0) return false;
  const size_t at = Between(random, 0, input.size() - 1);
  input[at] = static_cast<char>(input[at] | 0x80);
  const auto last = static_cast<char>(Between(random, 0, 7) << 4);
  input.insert(at + 1, std::string(Between(random, 0, 9), '\x80') + last);
  return true;
}

enum class Stored : uint8_t { kIndex, kCommitRecord, kPlanes, kDelta, kCount };

Status FuzzIndex(Bytes encoded) {
  TK_ASSIGN_OR_RETURN(const auto index, SegmentIndex::Decode(Hash(), encoded));
  const std::string written = index.Encode(Hash());
  const auto again = SegmentIndex::Decode(Hash(), AsBytes(written));
  if (again.ok() && again->Encode(Hash()) == written) return OkStatus();
  return Finding("an index is read as it was written");
}

Status FuzzCommitRecord(Bytes body) {
  const std::string sealed = std::string(AsText(body)) + HashOf(body).Encode();
  TK_ASSIGN_OR_RETURN(const auto record, CommitRecord::Decode(AsBytes(sealed)));
  const std::string written = record.Encode();
  const auto again = CommitRecord::Decode(AsBytes(written));
  if (again.ok() && again->Encode() == written) return OkStatus();
  return Finding("a commit record is read as it was written");
}

constexpr v1::Dtype kByWidth[] = {v1::DTYPE_UINT8, v1::DTYPE_BFLOAT16, v1::DTYPE_FLOAT32,
                                  v1::DTYPE_INT64};

Status FuzzPlanes(ByteReader reader) {
  static PlaneEncoder encoder;
  static PlaneDecoder decoder;
  std::vector<std::byte> chunk(reader.TakeLittle<uint32_t>() % (2 * kMaxChunkBytes));
  TK_RETURN_IF_ERROR(decoder.Decode(reader.rest(), chunk));
  if (chunk.empty()) return OkStatus();

  const v1::Dtype dtype = kByWidth[std::countr_zero(std::to_integer<uint8_t>(reader.rest()[0]))];
  std::vector<std::byte> coded(chunk.size());
  const std::optional<uint64_t> size = encoder.Encode(dtype, chunk, coded);
  if (!size) return OkStatus();
  std::vector<std::byte> again(chunk.size());
  if (decoder.Decode(Bytes(coded).first(*size), again).ok() && AsText(again) == AsText(chunk))
    return OkStatus();
  return Finding("planes are decoded as they were encoded");
}

Status FuzzDelta(ByteReader reader) {
  static DeltaEncoder encoder;
  static DeltaDecoder decoder;
  static const std::string kNoise = RandomBytes(2 * kMaxChunkBytes, 1);
  const Bytes before = AsBytes(kNoise).first(reader.TakeLittle<uint32_t>() % kNoise.size());
  std::vector<std::byte> after(before.begin(), before.end());
  TK_RETURN_IF_ERROR(decoder.Apply(reader.rest(), after));

  const v1::Dtype dtype = kByWidth[std::countr_zero(std::to_integer<uint8_t>(reader.rest()[0]))];
  std::vector<std::byte> delta(after.size());
  const std::optional<uint64_t> size = encoder.Encode(dtype, before, after, delta);
  if (!size) return OkStatus();
  std::vector<std::byte> again(before.begin(), before.end());
  if (decoder.Apply(Bytes(delta).first(*size), again).ok() && AsText(again) == AsText(after))
    return OkStatus();
  return Finding("a delta is applied as it was taken");
}

std::vector<std::string> SegmentSeeds() {
  const auto as = [](Stored kind) { return std::string(1, static_cast<char>(kind)); };
  const SegmentIndex index = {
      .chunks = {{.size = 8, .stored_size = 8},
                 {.size = 9, .holder = {1, 2}, .stored_size = 3, .codec = Codec::kPlanes}}};
  SegmentIndex with_delta = index;
  with_delta.chunks.push_back({.size = 9,
                               .stored_size = 2,
                               .codec = Codec::kDelta,
                               .link = std::make_shared<DeltaLink>(DeltaLink{index.chunks[1]})});
  const std::string record =
      CommitRecord{.project = "team", .run = "run", .segments = {{.size = 9}}}.Encode();
  std::vector<std::string> seeds = {
      as(Stored::kIndex) + index.Encode(Hash()), as(Stored::kIndex) + with_delta.Encode(Hash()),
      as(Stored::kCommitRecord) + record.substr(0, record.size() - Hash::kSize)};
  for (const v1::Dtype dtype : {v1::DTYPE_INT8, v1::DTYPE_BFLOAT16, v1::DTYPE_FLOAT64}) {
    std::string chunk = RandomBytes(16, 1) + std::string(1000, 'x');
    std::string& seed = seeds.emplace_back(as(Stored::kPlanes));
    AppendLittle(static_cast<uint32_t>(chunk.size()), seed);
    const auto size = PlaneEncoder().Encode(dtype, AsBytes(chunk), AsMutableBytes(chunk));
    seed += chunk.substr(0, size.value());
  }
  for (const v1::Dtype dtype : kByWidth) {
    const std::string before = RandomBytes(4000, 1);
    std::string after = before;
    for (size_t at = 400; at < after.size(); at += 16) ++after[at];
    std::string delta(after.size(), '\0');
    const auto size =
        DeltaEncoder().Encode(dtype, AsBytes(before), AsBytes(after), AsMutableBytes(delta));
    std::string& seed = seeds.emplace_back(as(Stored::kDelta));
    AppendLittle(static_cast<uint32_t>(after.size()), seed);
    seed += delta.substr(0, size.value());
  }
  return seeds;
}

}  // namespace

Status FuzzPickle(std::string_view input) {
  const std::string bytes(input);
  const StatusOr<State> state = StateOfPickle(bytes, v1::BYTE_ORDER_LITTLE);
  const auto reversed = formats::pickle::ReverseOperands(bytes, v1::BYTE_ORDER_LITTLE);
  if (!reversed.ok()) return state.status();
  if (formats::pickle::ReverseOperands(*reversed, v1::BYTE_ORDER_BIG).value_or("") != bytes)
    return Finding("reversing a pickle twice restores it");
  if (StateOfPickle(*reversed, v1::BYTE_ORDER_BIG) != state)
    return Finding("a reversed pickle means the same");
  return state.status();
}

Status FuzzFraming(std::string_view input) {
  if (input.empty()) return Invalid("it is empty");
  const LogSilencer silencer;
  const StatusOr<v1::WriteRequest> ours = Receive(CutIntoPieces(input.substr(1), input[0]));
  v1::WriteRequest theirs;
  const bool is_valid = theirs.ParseFromString(std::string(input.substr(1))) && !HasGroups(theirs);
  if (IsFinding(ours.status())) return ours.status();
  if (ours.ok() != is_valid) return Finding("just what protobuf accepts is accepted");
  if (is_valid && ours->SerializeAsString() != theirs.SerializeAsString())
    return Finding("a message is read as protobuf reads it");
  return ours.status();
}

Status FuzzSegment(std::string_view input) {
  ByteReader reader(AsBytes(input));
  const auto kind =
      static_cast<Stored>(reader.TakeLittle<uint8_t>() % static_cast<uint8_t>(Stored::kCount));
  if (kind == Stored::kIndex) return FuzzIndex(reader.rest());
  if (kind == Stored::kDelta) return FuzzDelta(reader);
  return kind == Stored::kCommitRecord ? FuzzCommitRecord(reader.rest()) : FuzzPlanes(reader);
}

std::span<const Target> AllTargets() {
  static const Target kTargets[] = {
      {"safetensors", FuzzFiles, SafetensorsSeeds, {".safetensors"}},
      {"torch", FuzzFiles, TorchSeeds, {".pt", ".pt2"}},
      {"pickle", FuzzPickle, PickleSeeds},
      {"gguf", FuzzFiles, GgufSeeds, {".gguf"}},
      {"numpy", FuzzFiles, NumpySeeds, {".npy", ".npz"}},
      {"onnx", FuzzFiles, OnnxSeeds, {".onnx"}},
      {"caffe2", FuzzFiles, Caffe2Seeds, {".minidb", ".pb"}},
      {"framing", FuzzFraming, FramingSeeds, {}, StretchVarint},
      {"segment", FuzzSegment, SegmentSeeds},
      {"manifest", FuzzManifest, ManifestSeeds, {}, MutateManifest},
  };
  return kTargets;
}

std::vector<std::string> SeedsWithCorpus(const Target& target) {
  std::vector<std::string> seeds = target.seeds();
  const char* corpus = std::getenv("TENSORKEEP_CORPUS");  // NOLINT(concurrency-mt-unsafe)
  if (corpus == nullptr || target.extensions.empty()) return seeds;
  std::vector<Path> paths(std::filesystem::recursive_directory_iterator(corpus), {});
  std::ranges::sort(paths);
  for (const Path& path : paths) {
    if (std::ranges::count(target.extensions, path.extension().native()) == 0) continue;
    const std::string name = "m" + path.extension().string();
    const std::string file = ReadWholeFile(path);
    seeds.push_back(Part(name, file));
    if (std::string parts = PartsOfZip(name, file); !parts.empty())
      seeds.push_back(std::move(parts));
  }
  return seeds;
}

}  // namespace tensorkeep::fuzz
