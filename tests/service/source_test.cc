#include "client/transfer/file_source.h"
#include "client/transfer/pull.h"
#include "core/manifest/view.h"
#include "tests/service/fixture.h"
#include "tests/support/boxes.h"

namespace tensorkeep {
namespace {

enum class Holder : uint8_t { kMemory, kFile, kServer };

// Every Source must pass this suite.
class SourceTest : public ServiceTest, public testing::WithParamInterface<Holder> {
 protected:
  SourceTest() { builder_.AddTensor("t", v1::DTYPE_FLOAT32, shape_, AsBytes(little_)); }

  std::unique_ptr<Source> Hold() {
    auto memory = std::make_unique<MemorySource>(Must(builder_.Build()));
    if (GetParam() == Holder::kMemory) return memory;
    if (GetParam() == Holder::kFile)
      return Must(OpenPath(Must(Pull(*memory, folder_ / "t.safetensors")).path));
    Must(client_.Save("s", *memory));
    return Must(client_.Open("s"));
  }

  void AddView(const std::string& name, v1::Dtype dtype, uint64_t offset, const Dims& shape,
               const Dims& strides, bool conj = false, bool neg = false) {
    v1::View view;
    view.set_name(name);
    view.set_dtype(dtype);
    view.set_offset(offset);
    view.mutable_shape()->Add(shape.begin(), shape.end());
    view.mutable_strides()->Add(strides.begin(), strides.end());
    view.set_conj(conj);
    view.set_neg(neg);
    builder_.AddView(view);
  }

  static std::string ReadEntry(const Source& source, const std::string& name,
                               const std::optional<Box>& box = std::nullopt) {
    const std::vector<Entry> entries = ListEntries(source.manifest());
    const EntrySelection from = {*std::ranges::find(entries, name, &Entry::name), box};
    std::string bytes(Must(Resolve(source.manifest(), from, std::nullopt)).bytes(), '\0');
    const EntryFill fill = {from, AsMutableBytes(bytes)};
    Must(ReadEntries(source, {&fill, 1}, v1::BYTE_ORDER_LITTLE));
    return bytes;
  }

  // The stored floats at these positions.
  std::string Pick(std::initializer_list<uint64_t> positions) const {
    std::string bytes;
    for (const uint64_t position : positions) bytes += little_.substr(4 * position, 4);
    return bytes;
  }

  const Dims shape_ = {4, 5, 6};
  const std::string little_ = RandomBytes(4 * Product(shape_), 1);
  CheckpointBuilder builder_{v1::BYTE_ORDER_LITTLE};
};

INSTANTIATE_TEST_SUITE_P(All, SourceTest,
                         testing::Values(Holder::kMemory, Holder::kFile, Holder::kServer));

TEST_P(SourceTest, ReadsAnyRangeOfAnyBoxInEitherOrder) {
  const std::unique_ptr<Source> source = Hold();
  std::mt19937_64 random(1);
  for (int round = 0; round < 100; ++round) {
    const Box box = RandomBox(random, shape_);
    const uint64_t first = Between(random, 0, box.count());
    std::string bytes(4 * Between(random, 0, box.count() - first), '\0');
    const bool big = round % 2 == 1;
    ASSERT_OK(source->ReadOne({.box = box, .offset = 4 * first}, AsMutableBytes(bytes),
                              big ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE));
    ASSERT_EQ(ReverseEach(bytes, big ? 4 : 1),
              SliceOf(little_, shape_, box, 4).substr(4 * first, bytes.size()))
        << round;
  }
}

TEST_P(SourceTest, RefusesWhatIsNotThere) {
  const std::unique_ptr<Source> source = Hold();
  std::string bytes(8, '\0');
  const auto read = [&](const Selection& from, v1::ByteOrder order = v1::BYTE_ORDER_LITTLE) {
    return source->ReadOne(from, AsMutableBytes(bytes), order);
  };
  EXPECT_TRUE(IsRefused(read({.blob = 9}), "no blob 9"));
  EXPECT_TRUE(IsRefused(read({.offset = little_.size() - 4}), "reach past"));
  EXPECT_TRUE(IsRefused(read({.offset = 2}), "not whole units"));
  EXPECT_TRUE(IsRefused(read({.box = Box{{0, 0, 5}, {1, 1, 2}}}), "reaches outside"));
  EXPECT_TRUE(IsRefused(read({.dtype = v1::DTYPE_INT32}), "cannot be cast"));
  EXPECT_TRUE(IsRefused(read({}, v1::BYTE_ORDER_UNSPECIFIED), "no byte order"));
}

TEST_P(SourceTest, ViewsGiveTheirLogicalValues) {
  AddView("tied", v1::DTYPE_FLOAT32, 0, shape_, {});
  AddView("window", v1::DTYPE_FLOAT32, 7, {3}, {});
  AddView("transposed", v1::DTYPE_FLOAT32, 2, {3, 2}, {1, 30});
  AddView("broadcast", v1::DTYPE_FLOAT32, 9, {2, 2}, {0, 1});
  AddView("halves", v1::DTYPE_INT16, 3, {2}, {2});
  AddView("conjugate", v1::DTYPE_COMPLEX64, 1, {}, {}, /*conj=*/true);
  AddView("negated", v1::DTYPE_INT32, 5, {1}, {}, /*conj=*/false, /*neg=*/true);
  const std::unique_ptr<Source> source = Hold();

  EXPECT_EQ(ReadEntry(*source, "tied"), little_);
  EXPECT_EQ(ReadEntry(*source, "window"), Pick({7, 8, 9}));
  EXPECT_EQ(ReadEntry(*source, "transposed"), Pick({2, 32, 3, 33, 4, 34}));
  EXPECT_EQ(ReadEntry(*source, "transposed", Box{{1, 1}, {2, 1}}), Pick({33, 34}));
  EXPECT_EQ(ReadEntry(*source, "broadcast"), Pick({9, 10, 9, 10}));
  EXPECT_EQ(ReadEntry(*source, "halves"), little_.substr(6, 2) + little_.substr(10, 2));
  std::string conjugate = Pick({2, 3});
  conjugate[7] = static_cast<char>(conjugate[7] ^ 0x80);
  EXPECT_EQ(ReadEntry(*source, "conjugate"), conjugate);
  EXPECT_EQ(LoadLittle<uint32_t>(AsBytes(ReadEntry(*source, "negated")).data()),
            -LoadLittle<uint32_t>(AsBytes(Pick({5})).data()));
}

TEST(Views, OneThatSpansMoreThanIsFetchedAtOnceIsReadInParts) {
  std::string bytes(40 * kMiB, '\0');
  v1::View view;
  view.set_dtype(v1::DTYPE_UINT8);
  for (const uint64_t extent : {2, 5}) view.add_shape(extent);
  for (const uint64_t stride : {uint64_t{1}, 9 * kMiB}) view.add_strides(stride);
  for (int i = 0; i < 10; ++i) bytes[i / 5 + 9 * kMiB * (i % 5)] = static_cast<char>('0' + i);
  CheckpointBuilder builder;
  builder.AddTensor("base", v1::DTYPE_UINT8, {bytes.size()}, AsBytes(bytes));
  builder.AddView(view);
  const MemorySource source = Must(builder.Build());

  std::string read(10, '\0');
  const EntryFill fill = {{EntryOf(source.manifest().views(0))}, AsMutableBytes(read)};
  ASSERT_OK(ReadEntries(source, {&fill, 1}, kNativeOrder));
  EXPECT_EQ(read, "0123456789");
}

TEST(MemorySource, LendsTheCallersOwnMemory) {
  const Tensors tensors = {{"x", RandomBytes(100, 1)}};
  EXPECT_EQ(SourceOf(tensors).Borrow({.offset = 10}, 20).value_or(Bytes()).data(),
            &AsBytes(tensors.at("x"))[10]);
}

}  // namespace
}  // namespace tensorkeep
