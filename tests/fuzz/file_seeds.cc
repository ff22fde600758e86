// Small files of each format: from Tensorkeep's writers where it has one, and otherwise laid out
// here.
#include "client/formats/contents.h"
#include "client/formats/protobuf/wire.h"
#include "client/formats/zip/archive.h"
#include "core/manifest/manifest.h"
#include "core/manifest/state.h"
#include "tests/fuzz/pieces.h"
#include "tests/support/testing.h"

namespace tensorkeep::fuzz {
namespace {

using formats::protobuf::BytesField;
using formats::protobuf::VarintField;

constexpr v1::ByteOrder kOrders[] = {v1::BYTE_ORDER_LITTLE, v1::BYTE_ORDER_BIG};

formats::InputSource SampleSource() {
  formats::Contents contents;
  const auto add = [&](v1::Blob blob) {
    const uint64_t size = BlobBytes(blob);
    Must(contents.AddBlob(std::move(blob), formats::InputOf(Ones(size / 4 + 1))));
  };
  add(formats::MakeBlob("a", v1::DTYPE_FLOAT32, Dims{2, 3}));
  add(formats::MakeBlob("b", v1::DTYPE_INT16, Dims{2}));
  add(formats::MakeBlob("c", v1::DTYPE_COMPLEX64, Dims{}));
  add(formats::MakeBlob("q", v1::DTYPE_Q8_0, Dims{32}));
  add(formats::MakeBlob("u", v1::DTYPE_UINT16, Dims{1}));
  v1::View& view = *contents.manifest.add_views();
  view.set_name("t");
  view.set_dtype(v1::DTYPE_FLOAT32);
  for (const uint64_t extent : {3, 2}) view.add_shape(extent);
  for (const uint64_t stride : {1, 3}) view.add_strides(stride);

  const State map = State::Map({{State::Int(1), State::View(0)}});
  State::List({State::Tagged(tags::kOrderedDict, {map, State::Map({})}),
               State::Tagged(tags::kParameter, {State::Blob(0)}),
               State::Tagged(tags::kDtype, {State::String("float16")}),
               State::Tagged(tags::kByteArray, {State::Binary("\xFF")}),
               State::Tagged(tags::kCounter, {State::Map({})}),
               State::Tagged(tags::kSize, {State::Tuple({State::Int(2)})}),
               State::Set({State::Float(0.5), State::BigInt("123456789"), State::Bool(true)})})
      .StoreIn(contents.manifest);
  return {std::move(contents.manifest), std::move(contents.locations)};
}

std::string Written(const std::string& format, v1::ByteOrder order, std::string_view only = "") {
  OutputOptions options = {.format = format, .lossy = true, .order = order};
  if (!only.empty()) options.only.emplace_back(only);
  return Must(PullBytes(SampleSource(), options))[0];
}

std::string Module() {
  const std::string inner =
      Object("m", "Linear", Dict(Text("_modules") + "}" + Text("_buffers") + "}"));
  return Object("m", "Net",
                Dict(Text("_parameters") + Dict(Text("w") + Tensor()) + Text("_modules") +
                     Dict(Text("fc") + inner)));
}

std::string Legacy(bool little, const std::string& storage_class, size_t floats) {
  return Part("m.pt", Whole("\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19") + Whole(Int(1001)) +
                          Whole(Dict(Text("little_endian") + (little ? "\x88" : "\x89"))) +
                          Whole(Dict(Text("w") + Tensor(storage_class))) +
                          Whole("](" + Text("0") + "e") + Number(2, 8) + Ones(floats));
}

std::string ModelJson(std::string_view key) {
  return R"({"mainModule":{"submodules":[{"name":"fc","parameters":[{"name":"w","tensorId":"0"}]}]},)"
         R"("tensors":[{"dims":["2"],"strides":[1],"offset":"0","dataType":"FLOAT","data":{"key":")" +
         std::string(key) + "\"}}]}";
}

std::string Container2018(uint64_t version, const std::string& model, v1::ByteOrder order) {
  std::string file;
  const auto add = [&](const std::string& bytes) {
    file += bytes;
    file.resize(RoundUp(file.size(), 64));
  };
  add((order == v1::BYTE_ORDER_BIG ? "1HCROTYP" : "PYTORCH1") + Number(version, 8, order));
  for (const std::string& record : {Ones(2), model}) {
    add(Number(1, 8, order) + Number(record.size(), 8, order));
    add(record);
  }
  add(Number(2, 8, order) + Number(192, 8, order));
  return Part("m.pt", file);
}

std::string GgufPart(std::string_view name, uint64_t part, v1::ByteOrder order) {
  const auto number = [&](uint64_t value, size_t width) { return Number(value, width, order); };
  const auto text = [&](const std::string& value) { return number(value.size(), 8) + value; };
  std::string file = "GGUF" + number(3, 4) + number(1, 8) + number(4, 8);
  file += text("general.alignment") + number(4, 4) + number(8, 4);
  file += text("split.count") + number(2, 4) + number(2, 2);
  file += text("split.no") + number(2, 4) + number(part, 2);
  file += text("words") + number(9, 4) + number(8, 4) + number(2, 8) + text("x") + text("yz");
  file += text("w") + number(1, 4) + number(2, 8) + number(0, 4) + number(0, 8);
  file.resize(RoundUp(file.size(), 8));
  return Part(name, file + Ones(2));
}

std::string Npy(const std::string& descr, const std::string& data) {
  const std::string dict = "{'descr': " + descr + ", 'fortran_order': True, 'shape': (2, 1), }  \n";
  return "\x93NUMPY" + Number(1, 2) + Number(dict.size(), 2) + dict + data;
}

// Two elements of the given type.
std::string OnnxTensor(uint64_t type, const std::string& values) {
  return VarintField(1, 2) + VarintField(2, type) + BytesField(8, "w") + values;
}

std::string OnnxModel(const std::string& graph) {
  return Part("m.onnx", VarintField(1, 7) + BytesField(7, graph) + BytesField(8, ""));
}

std::string MinidbEntry(const std::string& key, const std::string& type,
                        const std::string& fields) {
  const std::string value = BytesField(1, "w") + BytesField(2, type) + fields;
  return Number(key.size(), 4) + Number(value.size(), 4) + key + value;
}

std::string InitNet(const std::string& type, const std::string& values) {
  const std::string arguments = BytesField(5, BytesField(1, "shape") + VarintField(6, 2)) +
                                BytesField(5, BytesField(1, "values") + values);
  return Part("m.pb", BytesField(2, BytesField(2, "w") + BytesField(4, type) + arguments) +
                          BytesField(5, VarintField(1, 1)));
}

// A file of torch.distributed.checkpoint that holds the row `row` of a tensor.
std::string SafetensorsChunk(const std::string& file, uint64_t row) {
  const std::string sharding = fmt::format(R"({{\"w\":{{\"saved_offsets\":[{},0]}}}})", row);
  return Part(file + "#", R"({"__metadata__":{"DCP_SHARDING_INFO":")" + sharding +
                              R"("},"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}})") +
         Part(file, Ones(2));
}

// A distributed checkpoint whose one data file is safetensors.
std::string DistributedSafetensors() {
  const auto object = [](const std::string& name, const std::string& fields) {
    return Object("d", name, Dict(fields));
  };
  const std::string origin = Tuple(Int(0) + Int(0));
  const std::string shape = Tuple(Int(1) + Int(2));
  const std::string tensor = object(
      "TensorStorageMetadata",
      Text("properties") + object("P", Text("dtype") + "ctorch\nfloat32\n") + Text("size") + shape +
          Text("chunks") + Tuple(object("C", Text("offsets") + origin + Text("sizes") + shape)));
  const std::string place =
      object("I", Text("fqn") + Text("w") + Text("offset") + origin) +
      object("S", Text("relative_path") + Text("0.distcp") + Text("length") + Int(8));
  return Part(".metadata",
              Whole(object("Metadata", Text("state_dict_metadata") + Dict(Text("w") + tensor) +
                                           Text("storage_data") + Dict(place)))) +
         SafetensorsChunk("0.distcp", 0);
}

// A .pt2 archive with a raw tensor, a pickled one, a custom object and compiled code.
std::string Exported() {
  const std::string config =
      R"({"config":{"a":{"path_name":"0","is_param":true,"use_pickle":false,"tensor_meta":)"
      R"({"dtype":7,"sizes":[{"as_int":2}],"strides":[{"as_int":1}],"storage_offset":{"as_int":0},)"
      R"("layout":7,"device":{"type":"cuda","index":0}}},)"
      R"("b":{"path_name":"1","use_pickle":true,"tensor_meta":{}},)"
      R"("c":{"path_name":"2","use_pickle":true,"tensor_meta":null}}})";
  return Part("m.pt2|m/archive_format", "pt2") + Part("m.pt2|m/data/weights/0", Ones(2)) +
         Part("m.pt2|m/data/weights/1", Written("torch", v1::BYTE_ORDER_LITTLE, "a")) +
         Part("m.pt2|m/data/weights/2", "x") + Part("m.pt2|m/data/aotinductor/m/m.so", "x") +
         Part("m.pt2*m/data/weights/m_weights_config.json", config);
}

}  // namespace

std::vector<std::string> SafetensorsSeeds() {
  const auto shard = [](const std::string& file, const std::string& name) {
    return Part(file + "#", R"({"__metadata__":{"k":"v"},")" + name +
                                R"(":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}})") +
           Part(file, Ones(2));
  };
  return {Part("m.safetensors", Written("safetensors", v1::BYTE_ORDER_LITTLE)),
          shard("m.safetensors", "a"),
          SafetensorsChunk("0.safetensors", 0) + SafetensorsChunk("1.safetensors", 1),
          Part("m.safetensors.index.json",
               R"({"metadata":{"total_size":16},"weight_map":{"a":"1","b":"./2"}})") +
              shard("1", "a") + shard("2", "b")};
}

std::vector<std::string> TorchSeeds() {
  const std::string described = VarintField(1, 2) + VarintField(2, 1) + BytesField(8, "w") +
                                BytesField(7, FromHex("00 01 40 00 01"));
  std::vector<std::string> seeds = {
      Part("m.pt|m/data.pkl", Whole(Module())) + Part("m.pt*m/data/0", Ones(2)),
      Part("m.pt|m/data.pkl", Whole(Module())) + Part("m.pt|m/data/0", Ones(2)) +
          Part("m.pt*m/constants.pkl", Whole(Tuple(Tensor()))) +
          Part("m.pt|m/constants/0", Ones(2)) + Part("m.pt|m/.storage_alignment", "16"),
      Part("m.pt|m/model.json", ModelJson("tensors/0")) + Part("m.pt|m/tensors/0", Ones(2)),
      Legacy(true, "Float", 2),
      Legacy(false, "ComplexFloat", 4),
      Distributed(2),
      DistributedSafetensors(),
      Exported(),
      Part("m.pt2|serialized_exported_program.json", "{}") +
          Part("m.pt2|serialized_state_dict.pt", Written("torch", v1::BYTE_ORDER_BIG, "a"))};
  for (const v1::ByteOrder order : kOrders) {
    seeds.push_back(Part("m.pt", Written("torch", order, "a")));
    seeds.push_back(PartsOfZip("m.pt", Written("torch", order)));
    seeds.push_back(Container2018(1, BytesField(7, BytesField(5, described)), order));
    seeds.push_back(Container2018(2, ModelJson("64"), order));
  }
  return seeds;
}

std::vector<std::string> PickleSeeds() {
  const auto archive =
      Must(formats::zip::Archive::Read(formats::InputOf(Written("torch", v1::BYTE_ORDER_LITTLE))));
  return {Must(archive.Load(archive.members()[0], kMiB)), Whole(Module()),
          Whole("ctorch._utils\n_rebuild_parameter\n" + Tuple(Tensor() + "\x88}") + "R"),
          Whole("ccollections\nOrderedDict\n" + Tuple("](" + Tuple(Text("k") + "N") + "e") + "R"),
          "(I01\nL-12L\nF0.5\n]q\x01h\x01U\x01x\x8F(K\x01\x90(\x91\x8C\x01m\x8C\x01n\x93l."};
}

std::vector<std::string> GgufSeeds() {
  std::vector<std::string> seeds;
  for (const v1::ByteOrder order : kOrders) {
    seeds.push_back(Part("m.gguf", Written("gguf", order)));
    seeds.push_back(GgufPart("m.gguf", 0, order));
    seeds.push_back(GgufPart("m-00001-of-00002.gguf", 0, order) +
                    GgufPart("m-00002-of-00002.gguf", 1, order));
  }
  return seeds;
}

std::vector<std::string> NumpySeeds() {
  std::vector<std::string> seeds = {
      Part("m.npy", Npy("[('x', '<i2', (2,)), ('y', [('z', '<U1')])]", Ones(4))),
      Part("m.npy", Npy("'|O'", Whole(Text("x")))),
      Part("m.npz*a.npy", Npy("'>f4'", Ones(2))) + Part("m.npz*b.txt", "text"),
      Part("m.npz|bf16.npy", Npy("'<V2'", Ones(1))) + Part("m.npz*a.npy", Npy("'|V2'", Ones(1)))};
  for (const v1::ByteOrder order : kOrders) {
    seeds.push_back(Part("m.npy", Written("npy", order, "a")));
    seeds.push_back(Part("m.npz", Written("npz", order, "b")));
    seeds.push_back(PartsOfZip("m.npz", Written("npz", order)));
  }
  seeds.push_back(Part("m.npz", MemoryFolder(seeds[2]).files().at("m.npz")));
  return seeds;
}

std::vector<std::string> OnnxSeeds() {
  const std::string raw = OnnxTensor(1, BytesField(9, Ones(2)));
  const std::string tagged = OnnxTensor(7, VarintField(7, 300) + VarintField(7, ~uint64_t{0}));
  const std::string external = OnnxTensor(
      1, BytesField(13, BytesField(1, "location") + BytesField(2, "data")) +
             BytesField(13, BytesField(1, "offset") + BytesField(2, "4")) + VarintField(14, 1));
  const std::string attribute = BytesField(1, "value") + BytesField(5, raw) +
                                BytesField(6, BytesField(5, tagged)) +
                                BytesField(22, BytesField(1, raw) + BytesField(2, tagged));
  return {OnnxModel(BytesField(5, raw) + BytesField(5, tagged)),
          OnnxModel(BytesField(5, OnnxTensor(14, BytesField(4, Ones(1)) + BytesField(4, Ones(3))))),
          OnnxModel(BytesField(5, OnnxTensor(3, BytesField(5, "\x01\x7F")))),
          OnnxModel(BytesField(5, OnnxTensor(8, BytesField(6, "x") + BytesField(6, "yz")))),
          OnnxModel(BytesField(
              1, BytesField(2, "y") + BytesField(4, "Constant") + BytesField(5, attribute))),
          OnnxModel(BytesField(5, OnnxTensor(27, BytesField(9, "\x41\x02"))) +
                    BytesField(5, OnnxTensor(28, BytesField(5, "\x01\x3F")))),
          OnnxModel(BytesField(5, external)) + Part("data", Ones(4)),
          OnnxModel(BytesField(5, raw)) + Part("input.pb", raw) +
              Part("graph.pb", VarintField(1, 1) + BytesField(2, BytesField(1, "x")))};
}

std::vector<std::string> Caffe2Seeds() {
  const auto chunk = [](uint64_t at, uint64_t type, const std::string& values) {
    const std::string segment = BytesField(11, VarintField(1, at) + VarintField(2, at + 1));
    return MinidbEntry(fmt::format("w#%{}", at), "Tensor",
                       BytesField(3, VarintField(1, 2) + VarintField(2, type) + segment + values));
  };
  const std::string narrowed = VarintField(15, 1) + BytesField(13, "\x80\x3F");
  return {Part("m.minidb", Written("caffe2", v1::BYTE_ORDER_LITTLE)),
          Part("m.minidb", Written("caffe2", v1::BYTE_ORDER_BIG)),
          Part("m.minidb", chunk(1, 1, narrowed) + chunk(0, 1, narrowed)),
          Part("m.minidb", chunk(0, 4, BytesField(6, "x")) + chunk(1, 4, BytesField(6, "yz"))),
          Part("m.minidb", MinidbEntry("w", "std::string", BytesField(4, "text"))),
          InitNet("GivenTensorDoubleFill", BytesField(5, Ones(2))),
          InitNet("GivenTensorIntFill", VarintField(6, 1) + VarintField(6, 300)),
          InitNet("GivenTensorStringFill", BytesField(7, "x") + BytesField(7, "yz")),
          InitNet("Int8GivenTensorFill", BytesField(4, "xy"))};
}

}  // namespace tensorkeep::fuzz
