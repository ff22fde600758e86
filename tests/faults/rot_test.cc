#include <algorithm>

#include "server/checkpoints/integrity/scrub.h"
#include "tests/faults/harness/rig.h"
#include "tests/faults/harness/sampling.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

// By checkpoint, the tensors that cannot be read.
using Losses = std::map<std::string, std::set<std::string>>;

const std::set<std::string> kEveryTensor = {"frozen", "loss", "seed", "weights"};

// Step 1 shares nothing, and step 3 borrows "frozen" from step 2.
class RotTest : public testing::Test {
 protected:
  RotTest() {
    Must(sound_.Start());
    for (const uint32_t step : {1, 2, 3}) {
      Must(sound_.Save(NameOf(step), {step}, {.reuse = step == 3}));
      for (const std::string& name : Must(sound_.disk->List(kStorePath / "objects")))
        steps_.emplace(kStorePath / "objects" / name, step);
    }
    sound_.Stop();
  }

  static std::string NameOf(uint32_t step) { return fmt::format("p/r@{}", step); }

  // What harm to the bytes from `begin` to `end` of an object must cost, from where the tensors'
  // bytes are found in it.
  Losses Reach(const Path& path, size_t begin, size_t end) const {
    const uint32_t step = steps_.at(path);
    if (path.extension() == ".commit") return {{NameOf(step), {}}};
    if (path.extension() == ".manifest") return {{NameOf(step), kEveryTensor}};
    const std::string object = sound_.disk->Get(path);
    const Sample sample({step});
    std::map<std::string, size_t> offsets;
    if (object.starts_with(sample.tensors().at("weights"))) {
      offsets = {{"weights", 0}};
    } else if (object.starts_with(sample.tensors().at("loss") + sample.tensors().at("seed"))) {
      offsets = {{"loss", 0}, {"seed", 8}};
    } else if (step == 3) {
      return {{NameOf(step), {"frozen"}}};
    } else {
      offsets = {{"frozen", 0}};
    }

    Losses losses;
    const bool reaches_index = end > object.size() - 40 * (offsets.size() + 1);
    for (const auto& [name, offset] : offsets) {
      const bool reached = begin < offset + sample.tensors().at(name).size() && offset < end;
      if (reached || reaches_index) losses[NameOf(step)].insert(name);
      if (reached && name == "frozen" && step == 2) losses[NameOf(3)].insert(name);
    }
    return losses;
  }

  static Losses ReadEverything(const Client& client) {
    Losses losses;
    for (const uint32_t step : {1, 2, 3}) {
      const StatusOr<std::unique_ptr<Checkpoint>> checkpoint = client.Open(NameOf(step));
      const Sample sample({step});
      for (const auto& [name, bytes] : sample.tensors()) {
        std::string loaded(bytes.size(), '\0');
        const Status status = checkpoint.ok() ? (*checkpoint)
                                                    ->Load({name, AsMutableBytes(loaded)},
                                                           {.order = v1::BYTE_ORDER_LITTLE})
                                              : checkpoint.status();
        EXPECT_TRUE(status.ok() ? loaded == bytes : absl::IsDataLoss(status)) << name << status;
        if (!status.ok()) losses[NameOf(step)].insert(name);
      }
    }
    return losses;
  }

  static std::map<std::string, std::string> Scrub(Rig& rig) {
    rig.os.Advance(std::chrono::days(8));
    std::map<std::string, std::string> damage;
    Must(server::Scrubber{
        rig.node->store, [](auto) { return OkStatus(); },
        [&](const server::CheckpointRow& row) {
          if (row.damaged()) damage[row.name()] = row.damage;
        }}.Run());
    return damage;
  }

  void ExpectLosses(const std::function<void(SimulatedDisk&)>& harm, const Losses& expected) {
    if (!IsSampled(cases_++)) return;
    Rig rig(sound_.disk->AfterKill());
    harm(*rig.disk);
    Must(rig.Start());

    const std::map<std::string, std::string> found = Scrub(rig);
    ASSERT_EQ(found.size(), expected.size());
    for (const auto& [name, tensors] : expected) {
      ASSERT_TRUE(found.contains(name));
      const Verification verified = Must(rig.client().Verify(Must(rig.client().List(name))[0]));
      EXPECT_FALSE(verified.problems.empty());
      if (tensors == kEveryTensor) continue;  // Their names were in the manifest.
      EXPECT_TRUE(std::ranges::equal(verified.damaged_blobs, tensors));
      for (const std::string& tensor : tensors)
        EXPECT_NE(found.at(name).find(Quoted(tensor)), std::string::npos) << found.at(name);
    }

    uint32_t healthy = 3;
    while (expected.contains(NameOf(healthy))) --healthy;
    const auto resolved = rig.client().List("p/r@healthy");
    EXPECT_EQ(resolved.ok() ? resolved->front().name() : NameOf(0), NameOf(healthy));
    Losses unreadable = expected;
    std::erase_if(unreadable, [](const auto& loss) { return loss.second.empty(); });
    EXPECT_EQ(ReadEverything(rig.client()), unreadable);
  }

  void TearDown() override { RecordProperty("cases", DivideUp(cases_, Stride())); }

  Rig sound_;
  std::map<Path, uint32_t> steps_;
  int cases_ = 0;
};

TEST_F(RotTest, AFlippedBitCostsOnlyTheTensorsThatItReaches) {
  for (const auto& [path, step] : steps_) {
    const std::string sound = sound_.disk->Get(path);
    for (size_t at = 0; at < sound.size() && !HasFailure();
         at += sound.size() - at > 700 ? 499 : 1) {
      SCOPED_TRACE(fmt::format("byte {} of {}", at, path.string()));
      std::string flipped = sound;
      flipped[at] = static_cast<char>(flipped[at] ^ (1 << (at % 8)));
      ExpectLosses([&, &where = path](SimulatedDisk& disk) { disk.Put(where, flipped); },
                   Reach(path, at, at + 1));
    }
  }
}

TEST_F(RotTest, AnObjectThatIsCutShortOrRemovedIsReported) {
  for (const auto& [path, step] : steps_) {
    const std::string sound = sound_.disk->Get(path);
    SCOPED_TRACE(path);
    for (const size_t size : {size_t{0}, sound.size() / 2, sound.size() - 1}) {
      ExpectLosses(
          [&, &where = path](SimulatedDisk& disk) { disk.Put(where, sound.substr(0, size)); },
          Reach(path, size, sound.size()));
    }
    ExpectLosses([&where = path](SimulatedDisk& disk) { Must(disk.Remove(where)); },
                 Reach(path, 0, sound.size()));
  }
}

TEST_F(RotTest, TwoObjectsThatChangePlacesAreBothReportedUnlessTheyAreTheSame) {
  for (auto one = steps_.begin(); one != steps_.end(); ++one) {
    for (auto other = std::next(one); other != steps_.end() && !HasFailure(); ++other) {
      SCOPED_TRACE(fmt::format("{} and {}", one->first.string(), other->first.string()));
      const std::string first = sound_.disk->Get(one->first);
      const std::string second = sound_.disk->Get(other->first);
      const size_t alike = std::ranges::mismatch(first, second).in1 - first.begin();
      Losses expected;
      for (const auto& [path, size] :
           {std::pair(one->first, first.size()), {other->first, second.size()}}) {
        if (first == second) break;
        for (const auto& [name, tensors] : Reach(path, alike, size))
          expected[name].insert(tensors.begin(), tensors.end());
      }
      ExpectLosses(
          [&](SimulatedDisk& disk) {
            disk.Put(one->first, second);
            disk.Put(other->first, first);
          },
          expected);
    }
  }
}

TEST_F(RotTest, AReaderThatFindsASegmentGoneMarksThoseThatBorrowFromIt) {
  Rig rig(sound_.disk->AfterKill());
  for (const auto& [path, step] : steps_) {
    if (step == 2 && path.extension() == ".segment") Must(rig.disk->Remove(path));
  }
  Must(rig.Start());
  EXPECT_TRUE(absl::IsDataLoss(Must(rig.client().Open(NameOf(2)))->LoadBytes("frozen").status()));
  EXPECT_EQ(Must(rig.client().Open("p/r@healthy"))->info().name(), NameOf(1));
}

TEST(Rot, InABaseItReachesEveryDeltaAndInADeltaOnlyItsOwnCheckpoint) {
  Rig sound;
  Must(sound.Start());
  // The object that holds each step's weights. Only the first has them as they are.
  std::map<uint32_t, Path> holders;
  std::set<std::string> known;
  for (const uint32_t step : {1, 2, 3}) {
    Must(sound.Save(fmt::format("p/r@{}", step), {step}, {.delta = true}));
    for (const std::string& name : Must(sound.disk->List(kStorePath / "objects"))) {
      const std::string object = sound.disk->Get(kStorePath / "objects" / name);
      const bool has_delta = object.ends_with(std::string("TKSEGMNT\2\0\0\0", 12));
      if (known.insert(name).second &&
          (step == 1 ? object.starts_with(Sample({1}).tensors().at("weights")) : has_delta))
        holders[step] = kStorePath / "objects" / name;
    }
  }
  sound.Stop();
  ASSERT_EQ(holders.size(), 3);

  int cases = 0;
  for (const auto& [step, path] : holders) {
    const std::string object = sound.disk->Get(path);
    for (size_t at = 0; at < object.size() && !HasFailure();
         at += step == 1 && at < 2900 ? 97 : 1) {
      if (!IsSampled(cases++)) continue;
      SCOPED_TRACE(fmt::format("byte {} of step {}", at, step));
      Rig rig(sound.disk->AfterKill());
      std::string flipped = object;
      flipped[at] = static_cast<char>(flipped[at] ^ (1 << (at % 8)));
      rig.disk->Put(path, flipped);
      Must(rig.Start());
      // One verification must mark all that the rot reaches.
      const auto own = Must(rig.client().List(fmt::format("p/r@{}", step)))[0];
      EXPECT_EQ(Must(rig.client().Verify(own)).damaged_blobs, std::vector<std::string>{"weights"});
      for (uint32_t other = 1; const v1::CheckpointInfo& info : Must(rig.client().List())) {
        const bool is_reached = other++ == step || (step == 1 && at < 3000);
        EXPECT_EQ(info.damaged(), is_reached) << info.name();
        const Status read = Sample::ReadAndCheck(rig.client(), info.name()).status();
        // A flip in a bit that zstd ignores leaves a delta readable.
        EXPECT_TRUE(read.ok() ? !is_reached || step > 1 : is_reached && absl::IsDataLoss(read))
            << read;
      }
      ASSERT_OK(rig.Save("p/r@4", {4}, {.delta = true}));
      EXPECT_EQ(Must(Sample::ReadAndCheck(rig.client(), "p/r@4")).number, 4);
    }
  }
  RecordProperty("cases", DivideUp(cases, Stride()));
}

TEST(Rot, TwoChunksThatChangePlacesAreNotServed) {
  Rig rig;
  Must(rig.Start());
  Must(rig.Save("p/r@1", {.weights_bytes = 2 * kMiB}));
  for (const std::string& name : Must(rig.disk->List(kStorePath / "objects"))) {
    std::string object = rig.disk->Get(kStorePath / "objects" / name);
    if (object.size() < 2 * kMiB) continue;
    std::swap_ranges(object.data(), &object[kMiB], &object[kMiB]);
    rig.disk->Put(kStorePath / "objects" / name, object);
  }
  EXPECT_TRUE(Fails(Sample::ReadAndCheck(rig.client(), "p/r@1"), StatusCode::kDataLoss, "weights"));
}

TEST(Scrub, ItKeepsToItsRateAndChecksNothingBeforeItIsDue) {
  Rig rig;
  rig.node = Must(Node::Start(rig.os, kStorePath, {.scrub_bytes_per_second = kMiB}));
  Must(rig.Save("p/r@1", {.weights_bytes = 3 * kMiB}));
  double seconds = 0;
  const server::Scrubber scrubber = {rig.node->store,
                                     [&](std::chrono::duration<double> pause) {
                                       seconds += pause.count();
                                       return OkStatus();
                                     },
                                     [](const server::CheckpointRow&) {}};
  for (const auto& [days, expected] : {std::pair(6, 0.0), {2, 3.25}, {6, 3.25}, {2, 6.5}}) {
    rig.os.Advance(std::chrono::days(days));
    ASSERT_OK(scrubber.Run());
    EXPECT_EQ(seconds, expected);
  }
  EXPECT_EQ(Must(rig.client().List())[0].verified_unix_ms(), rig.os.NowUnixMs());
}

TEST(Scrub, AnObjectThatIsUnavailableIsNotDamageAndHoldsUpNoOtherCheckpoint) {
  Rig rig;
  Must(rig.Start());
  // The two of project "p" share chunks, and so are scrubbed together.
  for (const char* name : {"p/r@1", "p/r@2", "q/r@1"}) {
    Must(rig.Save(name, {1}));
    rig.os.Advance(std::chrono::days(8));
  }
  Path away;
  rig.os.SetHook([&](std::string_view, const Path& path) {
    if (path.extension() == ".commit" && away.empty()) away = path;
    return path == away ? Error(StatusCode::kUnavailable, "away") : OkStatus();
  });
  std::set<std::string> checked;
  const server::Scrubber scrubber = {
      rig.node->store, [](std::chrono::duration<double>) { return OkStatus(); },
      [&](const server::CheckpointRow& row) { checked.insert(row.name()); }};
  EXPECT_TRUE(Fails(scrubber.Run(), StatusCode::kUnavailable, "away"));
  rig.os.SetHook(nullptr);
  EXPECT_EQ(checked, (std::set<std::string>{"p/r@2", "q/r@1"}));
  for (const v1::CheckpointInfo& info : Must(rig.client().List())) EXPECT_FALSE(info.damaged());
}

}  // namespace
}  // namespace tensorkeep
