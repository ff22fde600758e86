#include <list>
#include <thread>

#include "client/transfer/diff/diff.h"
#include "tests/service/fixture.h"
#include "tests/support/boxes.h"

namespace tensorkeep {
namespace {

// One int32 tensor, whose shard i is writer i % writers'.
class ShardedTensor {
 public:
  ShardedTensor(Dims shape, std::vector<Box> boxes, uint32_t writers)
      : shape_(std::move(shape)),
        boxes_(std::move(boxes)),
        writers_(writers),
        little_(RandomBytes(4 * Product(shape_), 1)) {}

  // Odd writers are big-endian. Each has the values of its own shards only.
  MemorySource SourceFor(uint32_t writer) {
    CheckpointBuilder builder(writer % 2 == 0 ? v1::BYTE_ORDER_LITTLE : v1::BYTE_ORDER_BIG);
    const uint32_t blob = builder.AddTensor("t", v1::DTYPE_INT32, shape_);
    for (uint32_t i = 0; i < boxes_.size(); ++i) {
      const bool own = i % writers_ == writer;
      if (own) held_.push_back(ReverseEach(Expected(boxes_[i]), writer % 2 == 0 ? 1 : 4));
      builder.AddShard(blob, boxes_[i], i % writers_,
                       own ? std::optional(AsBytes(held_.back())) : std::nullopt);
    }
    return Must(builder.Build());
  }

  void Save(const Client& client, const std::string& name, const SaveOptions& options = {}) {
    Upload upload = Must(client.Begin(name, SourceFor(0).manifest(), options));
    std::vector<std::jthread> ranks;
    ranks.reserve(writers_);
    for (uint32_t writer = 0; writer < writers_; ++writer) {
      ranks.emplace_back([&, writer, source = SourceFor(writer)] {
        EXPECT_OK(client.Join(upload.id()).Write(source, writer));
      });
    }
    ranks.clear();
    Must(upload.Commit());
  }

  std::string Expected(const Box& box) const { return SliceOf(little_, shape_, box, 4); }

 private:
  const Dims shape_;
  const std::vector<Box> boxes_;
  const uint32_t writers_;
  const std::string little_;
  std::list<std::string> held_;
};

class ShardsTest : public ServiceTest {
 protected:
  void ExpectBoxes(const std::string& name, const ShardedTensor& tensor,
                   const std::vector<Box>& boxes) {
    const std::unique_ptr<Checkpoint> checkpoint = Must(client_.Open(name));
    for (size_t i = 0; i < boxes.size(); ++i) {
      std::string loaded(4 * boxes[i].count(), '\0');
      ASSERT_OK(
          checkpoint->Load({"t", AsMutableBytes(loaded), boxes[i]},
                           {.order = i % 2 == 0 ? v1::BYTE_ORDER_LITTLE : v1::BYTE_ORDER_BIG}));
      ASSERT_TRUE(loaded == ReverseEach(tensor.Expected(boxes[i]), i % 2 == 0 ? 1 : 4))
          << name << " " << boxes[i].ToString();
    }
  }
};

TEST_F(ShardsTest, AnyBoxIsServedFromAnyTiling) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 25; ++round) {
    Dims shape(Between(random, 0, 4));
    for (uint64_t& extent : shape) extent = Between(random, 1, 9);
    ShardedTensor tensor(shape, RandomTiling(random, shape, 12), 3);
    const std::string name = fmt::format("round{}", round);
    tensor.Save(client_, name);
    std::vector<Box> boxes = {Box::Whole(shape)};
    while (boxes.size() < 12) boxes.push_back(RandomBox(random, shape));
    ExpectBoxes(name, tensor, boxes);
  }
}

TEST_F(ShardsTest, BoxesCrossChunksAndSegmentsOfRowAndColumnShards) {
  const Dims shape = {1201, 1103};
  const std::vector<Box> boxes = {
      Box::Whole(shape), {{400, 0}, {400, 1103}}, {{0, 500}, {1201, 1}}, {{237, 3}, {900, 1000}}};
  ShardedTensor rows(shape, {{{0, 0}, {1100, 1103}}, {{1100, 0}, {101, 1103}}}, 2);
  ShardedTensor columns(shape,
                        {{{0, 0}, {1201, 501}}, {{0, 501}, {1201, 0}}, {{0, 501}, {1201, 602}}}, 3);
  rows.Save(client_, "rows");
  columns.Save(client_, "columns", {.compress = true});
  ExpectBoxes("rows", rows, boxes);
  ExpectBoxes("columns", columns, boxes);

  const Difference difference =
      Must(Diff(*Must(client_.Open("rows")), *Must(client_.Open("columns"))));
  EXPECT_EQ(difference.unchanged, 1);
  EXPECT_TRUE(difference.changed.empty());
}

TEST_F(ShardsTest, NothingIsVisibleUntilTheLastWriterIsDoneAndUploadsNamesIt) {
  ShardedTensor tensor({8}, {{{0}, {3}}, {{3}, {5}}}, 2);
  Upload upload = Must(client_.Begin("r", tensor.SourceFor(0).manifest()));
  EXPECT_EQ(Must(upload.Write(tensor.SourceFor(0), 0)), 12);
  EXPECT_TRUE(Fails(upload.Commit(), StatusCode::kFailedPrecondition, "lacks 1 of its 2 segments"));
  EXPECT_TRUE(absl::IsNotFound(client_.Open("r").status()));
  EXPECT_TRUE(IsRefused(upload.Write(tensor.SourceFor(0), 1), "does not hold all of [3:8]"));

  const v1::ListUploadsResponse listed = Must(client_.ListUploads()).at(0);
  EXPECT_EQ(listed.writers(0).written_bytes(), 12);
  EXPECT_EQ(listed.writers(1).written_bytes(), 0);
  EXPECT_EQ(listed.writers(1).total_bytes(), 20);

  EXPECT_EQ(Must(upload.Write(tensor.SourceFor(0), 0)), 0) << "a repeat sends nothing";
  ASSERT_OK(upload.Write(tensor.SourceFor(1), 1));
  const std::string first_answer = Must(upload.Commit()).SerializeAsString();
  EXPECT_EQ(Must(upload.Commit()).SerializeAsString(), first_answer);
  EXPECT_TRUE(Fails(upload.Abort(), StatusCode::kFailedPrecondition, "it was committed"));
}

}  // namespace
}  // namespace tensorkeep
