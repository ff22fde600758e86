#include <bit>
#include <cmath>

#include "core/tensor/dtype.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

using RoundTripTest = ServiceTest;

constexpr v1::ByteOrder kBothOrders[] = {v1::BYTE_ORDER_LITTLE, v1::BYTE_ORDER_BIG};

std::string LoadAs(const Checkpoint& checkpoint, const std::string& name, v1::ByteOrder order) {
  std::string bytes(Must(checkpoint.Find(name)).bytes, '\0');
  Must(checkpoint.Load({name, AsMutableBytes(bytes)}, {.order = order}));
  return bytes;
}

TEST_F(RoundTripTest, EveryDtypeKeepsItsValuesInAllFourPairingsOfOrder) {
  // With the width of the numbers whose bytes are reversed, stated here a second time.
  const std::pair<const char*, size_t> dtypes[] = {{"bool", 1},
                                                   {"int8", 1},
                                                   {"int16", 2},
                                                   {"int32", 4},
                                                   {"int64", 8},
                                                   {"uint8", 1},
                                                   {"uint16", 2},
                                                   {"uint32", 4},
                                                   {"uint64", 8},
                                                   {"float16", 2},
                                                   {"bfloat16", 2},
                                                   {"float32", 4},
                                                   {"float64", 8},
                                                   {"complex32", 2},
                                                   {"complex64", 4},
                                                   {"complex128", 8},
                                                   {"float8_e4m3fn", 1},
                                                   {"float8_e4m3fnuz", 1},
                                                   {"float8_e5m2", 1},
                                                   {"float8_e5m2fnuz", 1},
                                                   {"float8_e8m0fnu", 1},
                                                   {"float4_e2m1fn", 1},
                                                   {"float4_e2m1fn_x2", 1},
                                                   {"int4", 1},
                                                   {"uint4", 1},
                                                   {"int2", 1},
                                                   {"uint2", 1},
                                                   {"float6_e2m3fn", 1}};
  const Dims shape = {5, 5};
  std::vector<std::string> digests;
  for (const v1::ByteOrder written : kBothOrders) {
    Tensors values;
    CheckpointBuilder builder(written);
    for (const auto& [name, width] : dtypes) {
      const std::string little =
          RandomBytes(TensorBytes(Must(ParseDtype(name)), shape), values.size());
      const std::string& bytes = values[name] =
          written == v1::BYTE_ORDER_BIG ? ReverseEach(little, width) : little;
      builder.AddTensor(name, Must(ParseDtype(name)), shape, AsBytes(bytes));
    }
    const Tensors before = values;
    digests.push_back(
        Must(client_.Save("all", Must(builder.Build()), {.reuse = false})).checkpoint.digest());
    EXPECT_EQ(values, before) << "the caller's memory changed";
    EXPECT_EQ(values["int4"].size(), 13);

    const std::unique_ptr<Checkpoint> checkpoint = Must(client_.Open("all"));
    EXPECT_EQ(checkpoint->manifest().writer_byte_order(), written);
    for (const v1::ByteOrder read : kBothOrders) {
      for (const auto& [name, width] : dtypes)
        EXPECT_EQ(LoadAs(*checkpoint, name, read),
                  ReverseEach(values[name], read == written ? 1 : width))
            << name;
    }
  }
  EXPECT_EQ(digests[0], digests[1]);
}

TEST_F(RoundTripTest, NativeNumbersAreStoredLittleEndian) {
  const std::vector<uint32_t> numbers = {0x01020304, 0x0A0B0C0D};
  CheckpointBuilder builder;
  builder.AddTensor("n", v1::DTYPE_UINT32, {2}, std::as_bytes(std::span(numbers)));
  ASSERT_OK(client_.Save("n", Must(builder.Build())));
  EXPECT_EQ(ReadWholeFile(Objects("segment")[0]).substr(0, 8), FromHex("04030201 0d0c0b0a"));

  std::vector<uint32_t> loaded(2);
  ASSERT_OK(Must(client_.Open("n"))->Load({"n", std::as_writable_bytes(std::span(loaded))}));
  EXPECT_EQ(loaded, numbers);
}

TEST_F(RoundTripTest, QuantizedBlocksAreConvertedAcrossChunks) {
  const std::string big = RandomBytes(uint64_t{210} * 11'000, 1);
  CheckpointBuilder builder(v1::BYTE_ORDER_BIG);
  builder.AddTensor("q", v1::DTYPE_Q6_K, {1100, 2560}, AsBytes(big));
  ASSERT_OK(client_.Save("q", Must(builder.Build())));
  std::string little = big;
  for (size_t at = 208; at < little.size(); at += 210) std::swap(little[at], little[at + 1]);
  EXPECT_TRUE(Must(LoadAll("q"))["q"] == little);
}

TEST_F(RoundTripTest, ScalarsEmptiesStringsAndStateKeepTheirForm) {
  const std::string scalar = RandomBytes(8, 1);
  const std::vector<std::string> strings = {"", "ab", std::string("\0\xff", 2),
                                            RandomBytes(kMiB + 3, 2)};
  CheckpointBuilder builder(v1::BYTE_ORDER_BIG);
  const uint32_t a = builder.AddTensor("scalar", v1::DTYPE_FLOAT64, {}, AsBytes(scalar));
  const uint32_t b = builder.AddTensor("none", v1::DTYPE_INT32, {0}, Bytes());
  builder.AddTensor("no columns", v1::DTYPE_BFLOAT16, {2, 0}, Bytes());
  builder.AddStrings("words", {2, 2}, strings);
  builder.AddOpaque("raw", "example.Raw", AsBytes(scalar));
  builder.blob(a).set_device("cuda:1");
  builder.blob(a).set_requires_grad(true);
  const State state = State::Map({
      {State::Int(25), State::Blob(a)},
      {State::String("25"), State::Tuple({State::Blob(b), State::View(builder.AddAlias("tied", a)),
                                          State(), State::Bool(false)})},
      {State::Tuple({State::Int(-1)}),
       State::Tagged("Counter",
                     {State::Set({State::BigInt(RandomBytes(17, 3))}), State::List({})})},
      {State::Binary("\xff"), State::Float(std::bit_cast<double>(uint64_t{0x7FF8'0000'0000'1234}))},
  });
  builder.SetState(state);
  const MemorySource source = Must(builder.Build());
  ASSERT_OK(client_.Save("forms", source));
  Restart();

  const std::unique_ptr<Checkpoint> checkpoint = Must(client_.Open("forms"));
  EXPECT_EQ(checkpoint->manifest().SerializeAsString(), source.manifest().SerializeAsString());
  EXPECT_TRUE(checkpoint->state() == state);
  EXPECT_TRUE(*state.Find(State::Int(25)) == State::Blob(a));
  EXPECT_TRUE(Must(checkpoint->LoadStrings("words")) == strings);
  EXPECT_EQ(LoadAs(*checkpoint, "words", v1::BYTE_ORDER_BIG).substr(8, 10),
            FromHex("0200000000000000 6162"));
  EXPECT_EQ(LoadAs(*checkpoint, "tied", v1::BYTE_ORDER_LITTLE), ReverseEach(scalar, 8));
  EXPECT_EQ(LoadAs(*checkpoint, "raw", v1::BYTE_ORDER_LITTLE), scalar);
  EXPECT_EQ(LoadAs(*checkpoint, "no columns", v1::BYTE_ORDER_LITTLE), "");
}

TEST_F(RoundTripTest, ACheckpointOfNothingIsLegal) {
  ASSERT_OK(Save("nothing", {}));
  EXPECT_EQ(Must(LoadAll("nothing")), Tensors());
}

TEST_F(RoundTripTest, AUsersTypeBringsItsSerializerAndItsEstimate) {
  struct Vocabulary {
    std::string words;
  };
  int serialized = 0;
  SerializerRegistry registry;
  const Serializer<Vocabulary> serializer = {
      "example.Vocabulary",
      [](const Vocabulary&) { return 10'000; },
      [&](const Vocabulary& vocabulary) {
        ++serialized;
        return vocabulary.words;
      },
      [](Bytes bytes) { return Vocabulary{std::string(AsText(bytes))}; },
  };
  ASSERT_OK(registry.Register(serializer));
  EXPECT_TRUE(absl::IsAlreadyExists(registry.Register(serializer)));

  Vocabulary vocabulary = {"a b c"};
  CheckpointBuilder builder;
  builder.AddObject("vocabulary", vocabulary, registry);
  builder.AddOpaque("other", "example.Other", {});
  EXPECT_EQ(Must(client_.Estimate("v", Must(builder.Describe()))).blobs(0).logical_bytes(), 10'000);
  EXPECT_EQ(serialized, 0);
  ASSERT_OK(client_.Save("v", Must(builder.Build())));
  const std::unique_ptr<Checkpoint> checkpoint = Must(client_.Open("v"));
  EXPECT_EQ(Must(checkpoint->LoadObject<Vocabulary>("vocabulary", registry)).words, "a b c");
  EXPECT_TRUE(IsRefused(checkpoint->LoadObject<Vocabulary>("other", registry),
                        "has the type \"example.Other\""));

  vocabulary.words.resize(10'001);
  EXPECT_TRUE(IsRefused(builder.Build(), "more than its max_size"));
  builder.AddObject("unregistered", serialized, registry);
  EXPECT_TRUE(IsRefused(builder.Describe(), "no serializer"));
}

TEST_F(RoundTripTest, AWrongTargetIsRefusedBeforeAnyIsTouched) {
  ASSERT_OK(Save("a", {{"x", "1234"}, {"y", "56"}}));
  std::string x = "....";
  std::string y = "...";
  const std::vector<LoadTarget> targets = {{"x", AsMutableBytes(x)}, {"y", AsMutableBytes(y)}};
  EXPECT_TRUE(IsRefused(Must(client_.Open("a"))->Load(targets), "\"y\" needs 2 bytes"));
  EXPECT_EQ(x, "....");
}

TEST_F(RoundTripTest, ManyTinyTensorsNeedSeveralMessagesOfEveryKind) {
  Tensors tensors;
  for (uint64_t i = 0; i < 17'000; ++i)
    tensors[std::to_string(i) + std::string(70, 'n')] = std::to_string(i * i);
  ASSERT_OK(Save("tiny", tensors));
  EXPECT_TRUE(Must(LoadAll("tiny")) == tensors);
}

TEST_F(RoundTripTest, ProgressGrowsToTheTotal) {
  std::vector<uint64_t> seen;
  const Control control = {.on_progress = [&](Progress progress) {
    EXPECT_EQ(progress.total_bytes, 9 * kMiB);
    EXPECT_GE(progress.done_bytes, seen.empty() ? 0 : seen.back());
    seen.push_back(progress.done_bytes);
  }};
  ASSERT_OK(Save("p", {{"x", RandomBytes(9 * kMiB, 1)}}, {.control = control}));
  ASSERT_EQ(seen.size(), 9);
  EXPECT_EQ(seen.back(), 9 * kMiB);

  seen.clear();
  std::string loaded(9 * kMiB, '\0');
  ASSERT_OK(Must(client_.Open("p"))->Load({"x", AsMutableBytes(loaded)}, {.control = control}));
  ASSERT_GE(seen.size(), 9);
  EXPECT_EQ(seen.back(), 9 * kMiB);
}

TEST_F(RoundTripTest, StoreAsHalvesTheSizeAndReadsBackAsFloat32) {
  // 1 + 2^-8 and 1 + 3 * 2^-8 are ties; then a NaN whose payload lies in the bits that are cut.
  const Tensors tensors = {{"optim.m", ReverseEach(FromHex("3f808000 3f818000 7f800001"), 4)},
                           {"w", RandomBytes(12, 1)}};
  const MemorySource source = SourceOf(tensors, v1::DTYPE_FLOAT32);
  const SaveResult saved =
      Must(client_.Save("s", source, {.store_as = {{"optim.*", v1::DTYPE_BFLOAT16}}}));
  EXPECT_TRUE(saved.checkpoint.lossy());
  EXPECT_EQ(saved.sent_bytes, 6 + 12);
  EXPECT_EQ(Must(LoadAll("s")),
            (Tensors{{"optim.m", ReverseEach(FromHex("3f800000 3f820000 7fc00000"), 4)},
                     {"w", tensors.at("w")}}));
  EXPECT_TRUE(IsRefused(client_.Save("s", source, {.store_as = {{"optin.*", v1::DTYPE_BFLOAT16}}}),
                        "no float32 tensor matches"));
}

}  // namespace
}  // namespace tensorkeep
