// "Fit to resume from" and "worth keeping" are two questions.
#include <bit>
#include <cmath>

#include "server/app/rebuild.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

using Floats = std::map<std::string, std::vector<float>>;

class HealthTest : public ServiceTest {
 protected:
  v1::CheckpointInfo SaveStep(uint64_t step, const Floats& floats,
                              const SaveOptions& options = {}) const {
    Tensors tensors;
    for (const auto& [name, values] : floats) {
      std::string& bytes = tensors[name];
      for (const float value : values) AppendLittle(std::bit_cast<uint32_t>(value), bytes);
    }
    return Must(client_.Save(fmt::format("r@{}", step), SourceOf(tensors, v1::DTYPE_FLOAT32),
                             options))
        .checkpoint;
  }

  // Saves it, and then has a bit of it rot and be found.
  Path SaveAndDamage(uint64_t step, const Floats& floats, const SaveOptions& options = {}) const {
    const Path segment = SaveAndFindSegment(step, floats, options);
    Damage(step, segment);
    return segment;
  }

  Path SaveAndFindSegment(uint64_t step, const Floats& floats,
                          const SaveOptions& options = {}) const {
    const std::vector<Path> before = Objects("segment");
    SaveStep(step, floats, options);
    std::vector<Path> added = Objects("segment");
    std::erase_if(added, [&](const Path& path) { return std::ranges::count(before, path) > 0; });
    return added.at(0);
  }

  // A second call mends it.
  void Damage(uint64_t step, const Path& segment) const {
    FlipBit(segment, 0);
    Must(client_.Verify(Must(client_.List(fmt::format("r@{}", step)))[0]));
  }

  void Mark(const std::string& name, bool bad) const {
    Label(name, [&](v1::LabelRequest& request) { request.set_marked_bad(bad); });
  }
};

TEST_F(HealthTest, TheOnlyGoodCheckpointOutlivesItsDamageAndCanBeMended) {
  KeepLast(3);
  const Path segment = SaveAndFindSegment(1, {{"w", {1, 2}}});
  for (const uint64_t step : {2, 3, 4}) SaveStep(step, {{"w", {NAN, 2}}});
  Damage(1, segment);
  Wait(std::chrono::minutes(1));
  EXPECT_TRUE(absl::IsNotFound(client_.Open("r@healthy").status()));
  Damage(1, segment);
  EXPECT_EQ(Resolved("r@healthy"), "default/r@1");
}

TEST_F(HealthTest, ADamagedBestKeepsItsPlaceBesideItsStandIn) {
  Retain("r", [](v1::RetentionPolicy& policy) {
    policy.set_best(1);
    policy.set_metric("loss");
  });
  SaveAndDamage(1, {{"w", {1, 1}}}, {.metrics = {{"loss", 1}}});
  for (const uint64_t step : {2, 3, 4})
    SaveStep(step, {{"w", {2, 2}}}, {.metrics = {{"loss", step}}});
  EXPECT_EQ(Listed(), (Names{"default/r@1", "default/r@2", "default/r@4"}));
  SaveStep(5, {{"w", {2, 2}}}, {.metrics = {{"loss", 0}}});
  EXPECT_EQ(Listed(), Names{"default/r@5"});
}

TEST_F(HealthTest, ANanAtTheStepOfTheOnlyGoodCheckpointDoesNotRemoveIt) {
  SaveStep(1, {{"w", {NAN, 1}}});
  const std::string good = NameById("r", SaveStep(2, {{"w", {1, 1}}}).id());
  ASSERT_OK(client_.Rollback("r@1"));
  SaveStep(2, {{"w", {NAN, 2}}});
  EXPECT_TRUE(Fails(client_.Open("r@healthy"), StatusCode::kNotFound,
                    good + " is healthy, but superseded"));
  ASSERT_OK(client_.Rollback(good));
  EXPECT_EQ(Resolved("r@healthy"), "default/r@2");
  SaveStep(2, {{"w", {NAN, 3}}}, {.overwrite = true});
  EXPECT_OK(client_.Open(good));
}

TEST_F(HealthTest, OnlyInfThatATensorOfSeveralElementsHasGainedCounts) {
  constexpr float kInf = INFINITY;
  const Floats first = {{"w", {1, 2, 3}}, {"mask", {0, -kInf, 0}}, {"best", {1}}};
  const std::vector<std::pair<Floats, std::string>> changes = {
      {{}, ""},
      {{{"best", {kInf}}}, ""},
      {{{"observer", {kInf, kInf}}}, ""},
      {{{"mask", {0, -kInf, -kInf, 0}}}, ""},
      {{{"w", {1, -kInf, 3}}}, "w"},
      {{{"mask", {kInf, kInf, kInf}}}, "mask"},
      {{{"mask", {0, 0, 0}}, {"w", {kInf, 2, 3}}}, "w"},
  };
  SaveStep(1, first);
  for (auto [second, gained] : changes) {
    second.insert(first.begin(), first.end());
    const v1::CheckpointInfo info = SaveStep(2, second);
    EXPECT_EQ(info.new_inf_in(), gained);
    EXPECT_EQ(Resolved("r@healthy"), gained.empty() ? "default/r@2" : "default/r@1");
    ASSERT_OK(Purge("r@2"));
  }
}

TEST_F(HealthTest, NewInfIsFoundInAStorageThatSharesItsName) {
  const auto save = [&](float in_first) {
    const std::vector<float> storages[] = {{in_first, 1}, {2, 3}};
    CheckpointBuilder builder;
    for (const std::vector<float>& values : storages) {
      const uint32_t blob =
          builder.AddTensor("storage 0", v1::DTYPE_FLOAT32, {2}, std::as_bytes(std::span(values)));
      builder.blob(blob).set_role(v1::BLOB_ROLE_STORAGE);
      builder.AddAlias(fmt::format("w{}", blob), blob);
    }
    return Must(client_.Save("r", Must(builder.Build()))).checkpoint;
  };
  save(0);
  EXPECT_EQ(save(INFINITY).new_inf_in(), "storage 0");
}

TEST_F(HealthTest, TheFiniteCheckpointStaysUntilSomeoneVouchesForTheInf) {
  KeepLast(2);
  SaveStep(1, {{"w", {1, 1}}});
  for (const uint64_t step : {2, 3, 4}) SaveStep(step, {{"w", {INFINITY, 1}}});
  EXPECT_EQ(Resolved("r@healthy"), "default/r@1");
  Mark("r@3", /*bad=*/false);
  EXPECT_EQ(Resolved("r@healthy"), "default/r@4");
  EXPECT_EQ(Trashed(), Names{"default/r@1"});
}

TEST_F(HealthTest, InfStaysNewWhenItOverwritesTheOnlyFiniteCheckpoint) {
  const std::string finite = NameById("r", SaveStep(1, {{"w", {1, 1}}}).id());
  for (int i = 0; i < 3; ++i)
    EXPECT_FALSE(SaveStep(1, {{"w", {INFINITY, 1}}}, {.overwrite = true}).healthy());
  EXPECT_OK(client_.Open(finite));
}

TEST_F(HealthTest, BestStillRanksACheckpointWithNewInf) {
  Retain("r", [](v1::RetentionPolicy& policy) {
    policy.set_best(1);
    policy.set_metric("loss");
  });
  SaveStep(1, {{"w", {1, 1}}}, {.metrics = {{"loss", 2}}});
  SaveStep(2, {{"w", {INFINITY, 1}}}, {.metrics = {{"loss", 1}}});
  SaveStep(3, {{"w", {1, 1}}}, {.metrics = {{"loss", 3}}});
  EXPECT_EQ(Listed(), (Names{"default/r@2", "default/r@3"}));
}

TEST_F(HealthTest, ARebuiltCatalogKnowsNewInfAgain) {
  SaveStep(1, {{"w", {1, 1}}});
  SaveStep(2, {{"w", {INFINITY, 1}}});
  server_.reset();
  Must(server::RebuildCatalog(os_, {folder_ / "store"}, server::RebuildMode::kForce));
  Restart();
  EXPECT_EQ(Resolved("r@healthy"), "default/r@1");
}

TEST_F(HealthTest, AResumePassesOverWhatIsBadOrDamagedAndNeverTakesSuchARunForNew) {
  EXPECT_FALSE(Must(client_.GetResumePoint("r@healthy")).has_checkpoint());
  SaveStep(1, {{"w", {NAN, 1}}});
  SaveAndDamage(2, {{"w", {2, 2}}});
  SaveStep(3, {{"w", {3, 3}}});
  Mark("r@3", /*bad=*/true);
  const v1::GetResumePointResponse point = Must(client_.GetResumePoint("r"));
  EXPECT_EQ(point.checkpoint().name(), "default/r@1");
  EXPECT_EQ(point.passed_over_size(), 2);
  Mark("r@1", /*bad=*/true);
  EXPECT_TRUE(
      Fails(client_.GetResumePoint("r"), StatusCode::kFailedPrecondition, "every checkpoint"));
  EXPECT_TRUE(absl::IsNotFound(client_.GetResumePoint("r@healthy").status()));
}

}  // namespace
}  // namespace tensorkeep
