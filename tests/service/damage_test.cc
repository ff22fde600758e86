#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

class DamageTest : public ServiceTest {
 protected:
  DamageTest() {
    Must(Save("r@1", {{"a", "older"}}));
    const std::vector<Path> older = Objects();
    saved_ = Must(Save("r@2", model_, {.compress = true})).checkpoint;
    for (const Path& path : Objects()) {
      if (std::ranges::find(older, path) == older.end()) objects_[path.extension()] = path;
    }
  }

  // Noise stays raw, and text is compressed.
  const Tensors model_ = {{"noise", RandomBytes(3000, 1)},
                          {"text", std::string(3000, 't') + "end"}};
  v1::CheckpointInfo saved_;
  std::map<std::string, Path> objects_;
};

TEST_F(DamageTest, NoChangeToAnObjectIsEverServed) {
  for (const char* kind : {".segment", ".manifest"}) {
    const Path& path = objects_[kind];
    const std::string sound = ReadWholeFile(path);
    std::vector<std::optional<std::string>> damages = {std::nullopt, "",
                                                       sound.substr(0, sound.size() - 1)};
    for (size_t from_end = 1; from_end <= sound.size(); from_end += from_end < 160 ? 7 : 500) {
      std::string flipped = sound;
      flipped[sound.size() - from_end] ^= 0x04;
      damages.emplace_back(flipped);
    }
    for (const std::optional<std::string>& damage : damages) {
      std::filesystem::remove(path);
      if (damage) WriteWholeFile(path, *damage);
      ASSERT_FALSE(Must(client_.Verify(saved_)).problems.empty()) << kind;
      ASSERT_TRUE(Fails(LoadAll("r@2"), StatusCode::kDataLoss, "default/r@2 is damaged")) << kind;
    }
    WriteWholeFile(path, sound);
    EXPECT_TRUE(Must(client_.Verify(saved_)).problems.empty());
    EXPECT_EQ(Must(LoadAll("r@healthy")), model_) << "a repaired checkpoint is healthy again";
  }
}

TEST_F(DamageTest, ADamagedChunkIsNamedAndItsNeighboursAreStillServed) {
  std::string segment = ReadWholeFile(objects_[".segment"]);
  segment[5] ^= 1;
  WriteWholeFile(objects_[".segment"], segment);

  const std::unique_ptr<Checkpoint> checkpoint = Must(client_.Open("r@healthy"));
  EXPECT_EQ(Must(checkpoint->LoadBytes("text")), model_.at("text"));
  std::string one_byte(1, '\0');
  EXPECT_TRUE(Fails(checkpoint->Load({"noise", AsMutableBytes(one_byte), Box{{2000}, {1}}}),
                    StatusCode::kDataLoss, "tensor \"noise\""));
  EXPECT_EQ(Resolved("r@healthy"), "default/r@1");
  EXPECT_EQ(Must(client_.Verify(saved_)).damaged_blobs, std::vector<std::string>{"noise"});
  EXPECT_OK(Purge("r@2"));
}

TEST_F(DamageTest, VerifyCoversTheCommitRecord) {
  std::filesystem::remove(objects_[".commit"]);
  EXPECT_EQ(Must(client_.Verify(saved_)).problems.size(), 1);
}

}  // namespace
}  // namespace tensorkeep
