// Each job has a run of its own, whose fate the model foretells exactly, while all of them share
// the catalog, one another's chunks, one contested run, and the background work.
#include <barrier>
#include <future>
#include <list>

#include "client/transfer/backup.h"
#include "server/checkpoints/integrity/scrub.h"
#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/rpc/slots.h"
#include "tests/faults/node.h"
#include "tests/faults/run_model.h"
#include "tests/faults/sampling.h"
#include "tests/faults/simulated_disk.h"
#include "tests/support/test_os.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

constexpr int kJobs = 4;
constexpr int kActionsPerRound = 30;

class Job {
 public:
  Job(const Client& client, int number, uint64_t seed)
      : client_(client), run_(fmt::format("p/job{}", number)), random_(seed) {}

  void Act() {
    constexpr std::array kActions = {&Job::Begin,       &Job::Begin,  &Job::Begin,
                                     &Job::Finish,      &Job::Finish, &Job::Finish,
                                     &Job::Rollback,    &Job::Delete, &Job::StartReading,
                                     &Job::StopReading, &Job::Retain, &Job::Contest};
    (this->*kActions[Pick(kActions.size())])();
    ExpectModel();
  }

  void StopAllReading() {
    while (!readers_.empty()) StopReading();
  }

  // While their leases run out. Each must end one way, and be told so.
  void RaceTheLease() {
    racing_ = true;
    while (!uploads_.empty()) Finish();
    racing_ = false;
    ExpectModel();
  }

 private:
  struct OpenUpload {
    RunModel::Save save;
    Upload upload;
  };
  struct Reader {
    uint64_t order;
    std::unique_ptr<Checkpoint> checkpoint;
    std::promise<void> released;
    std::future<void> reading;
  };

  uint64_t Pick(uint64_t count) { return Between(random_, 0, count - 1); }
  std::string NameAt(uint64_t step) const { return fmt::format("{}@{}", run_, step); }
  Sample::Seed NewSeed() { return {static_cast<uint32_t>(Pick(1'000'000)), Pick(4) == 0}; }

  std::optional<RunModel::Save> PickCommitted() {
    if (model_.committed.empty()) return std::nullopt;
    return model_.committed[Pick(model_.committed.size())];
  }

  void Begin() {
    const std::optional<uint64_t> step = Pick(2) == 0 ? std::optional(Pick(8)) : std::nullopt;
    const Sample::Seed seed = NewSeed();
    const bool overwrite = Pick(2) == 0;
    StatusOr<Upload> upload =
        client_.Begin(step ? NameAt(*step) : run_, Sample(seed).source().manifest(),
                      {.overwrite = overwrite, .compress = Pick(2) == 0});
    const std::optional<RunModel::Save> save = model_.Begin(step, seed, overwrite);
    ASSERT_EQ(upload.status().code(), save ? StatusCode::kOk : StatusCode::kAlreadyExists);
    if (save) uploads_.push_back({*save, *std::move(upload)});
  }

  void Finish() {
    if (uploads_.empty()) return;
    const auto open = std::next(uploads_.begin(), static_cast<int>(Pick(uploads_.size())));
    const Sample sample(open->save.seed);
    const SaveOptions borrow = {.base = fmt::format("p/job{}", Pick(kJobs))};
    Status status = open->upload.Write(sample.source(), std::nullopt, borrow).status();
    if (absl::IsNotFound(status)) status = open->upload.Write(sample.source()).status();
    if (status.ok()) status = open->upload.Commit().status();
    if (racing_ && MessageOf(status).ends_with("its lease ran out")) model_.Abort(open->save.order);
    EXPECT_EQ(status.code(), model_.Commit(open->save.order)) << status;
    uploads_.erase(open);
  }

  void Rollback() {
    const std::optional<RunModel::Save> save = PickCommitted();
    if (!save) return;
    EXPECT_EQ(client_.Rollback(NameAt(save->step)).ok(), !save->superseded);
    if (!save->superseded) model_.Rollback(save->order);
  }

  void Delete() {
    const std::optional<RunModel::Save> save = PickCommitted();
    if (!save) return;
    EXPECT_OK(client_.Delete(NameAt(save->step)));
    model_.Delete(save->order);
  }

  void Retain() {
    v1::RetainRequest request;
    request.set_scope(run_);
    request.mutable_policy()->set_last(Pick(4));
    EXPECT_OK(client_.Retain(request));
    model_.KeepLast(request.policy().last());
  }

  // It reads on, now and then, whatever becomes of the name.
  void StartReading() {
    const std::optional<RunModel::Save> save = PickCommitted();
    if (!save) return;
    Reader& reader = readers_.emplace_back(save->order, Must(client_.Open(NameAt(save->step))));
    model_.AddReaders(save->order, 1);
    reader.reading =
        std::async(std::launch::async, [&checkpoint = *reader.checkpoint, seed = save->seed,
                                        released = reader.released.get_future()] {
          for (bool last = false; !last;) {
            last = released.wait_for(std::chrono::milliseconds(30)) == std::future_status::ready;
            EXPECT_EQ(Must(Sample::ReadAndCheck(checkpoint)), seed);
          }
        });
  }

  void StopReading() {
    if (readers_.empty()) return;
    readers_.front().released.set_value();
    readers_.front().reading.get();
    model_.AddReaders(readers_.front().order, -1);
    readers_.pop_front();
  }

  void Contest() {
    const Status saved =
        client_.Save("p/contested@1", Sample(NewSeed()).source(), {.overwrite = true}).status();
    if (!saved.ok()) {
      EXPECT_TRUE(Fails(saved, StatusCode::kAlreadyExists, "began after this one"));
    }
    EXPECT_OK(Sample::ReadAndCheck(client_, "p/contested"));
  }

  void ExpectModel() const {
    using Row = std::tuple<std::string, bool, bool>;
    std::vector<Row> listed;
    for (const v1::CheckpointInfo& info : Must(client_.List(run_ + "@")))
      listed.emplace_back(info.name(), info.superseded(), info.healthy());
    std::vector<Row> foretold;
    foretold.reserve(model_.committed.size());
    for (const RunModel::Save& save : model_.committed)
      foretold.emplace_back(NameAt(save.step), save.superseded, save.seed.has_nan == 0);
    ASSERT_EQ(listed, foretold);

    for (const bool healthy : {false, true}) {
      const auto seed = Sample::ReadAndCheck(client_, run_ + (healthy ? "@healthy" : "@latest"));
      const RunModel::Save* const save = model_.Latest(healthy);
      ASSERT_EQ(seed.status().code(), save != nullptr ? StatusCode::kOk : StatusCode::kNotFound)
          << seed.status();
      if (save != nullptr) {
        ASSERT_EQ(*seed, save->seed);
      }
    }
  }

  const Client& client_;
  const std::string run_;
  std::mt19937_64 random_;
  RunModel model_;
  std::list<OpenUpload> uploads_;
  std::list<Reader> readers_;
  bool racing_ = false;
};

void BackUpAndReadAll(const Client& client) {
  SimulatedDisk disk;
  EXPECT_EQ(Must(BackUp(client, kStorePath, {}, disk)).problems, std::vector<std::string>());
  const std::unique_ptr<Node> restored = Must(Node::Start(disk));
  for (const v1::CheckpointInfo& info : Must(restored->client.List()))
    EXPECT_EQ(Must(restored->client.Verify(info)).problems, std::vector<std::string>());
}

void KeepUp(const std::stop_token& stop, Node& node) {
  const server::Scrubber scrubber = {
      node.store, [](auto) { return OkStatus(); },
      [](const server::CheckpointRow& row) { EXPECT_EQ(row.damage, ""); }};
  for (int turn = 0; !stop.stop_requested(); ++turn) {
    EXPECT_OK(server::ExpireLeases(node.store));
    EXPECT_OK(server::ApplyAllPolicies(node.store));
    EXPECT_OK(scrubber.Run());
    if (turn % 16 == 0) BackUpAndReadAll(node.client);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

void Race(uint64_t seed, int rounds) {
  const TempFolder folder;
  TestOs os;
  // Long, so that only the test's clock ends a lease.
  const server::Settings settings = {.lease = std::chrono::hours(1),
                                     .scrub_every = std::chrono::seconds(1)};
  const std::unique_ptr<Node> node = Must(Node::Start(os, folder.path(), settings));
  std::barrier all_here(kJobs);
  {
    const std::jthread upkeep(KeepUp, std::ref(*node));
    std::vector<std::jthread> jobs;
    jobs.reserve(kJobs);
    for (int number = 0; number < kJobs; ++number) {
      jobs.emplace_back([&, number] {
        SCOPED_TRACE(fmt::format("seed {}, job {}", seed, number));
        Job job(node->client, number, seed * kJobs + number);
        for (int round = 0; round < rounds; ++round) {
          for (int i = 0; i < kActionsPerRound && !testing::Test::HasFailure(); ++i) job.Act();
          job.StopAllReading();
          // The jump of the clock comes while nobody holds a reader's lease.
          all_here.arrive_and_wait();
          if (number == 0) os.Advance(2 * settings.lease);
          all_here.arrive_and_wait();
          job.RaceTheLease();
        }
      });
    }
  }

  v1::DeleteRequest whole_run;
  whole_run.set_whole_run(true);
  const v1::GetUsageResponse usage = Must(node->client.GetUsage("p"));
  for (const v1::RunUsage& run : usage.runs()) {
    whole_run.set_name(run.name());
    if (run.usage().checkpoint_count() > 0) {
      EXPECT_OK(node->client.Delete(whole_run));
    }
  }
  EXPECT_OK(server::ExpireLeases(node->store));
  EXPECT_EQ(Must(os.List(folder / "objects")), std::vector<std::string>());
  EXPECT_EQ(Must(node->client.GetUsage("p")).projects(0).usage().ByteSizeLong(), 0);
}

TEST(Races, EveryRunFollowsTheModel) {
  constexpr int kRounds = 2;
  int actions = 0;
  for (int number = 0; number < 40 && !HasFailure(); number += Stride()) {
    Race(RunSeed() + number, kRounds);
    actions += kRounds * kJobs * kActionsPerRound;
  }
  RecordProperty("cases", actions);
}

TEST(Races, SlotsGoToWaitersInTheirOrderAndAFullQueueIsRefusedAtOnce) {
  constexpr std::chrono::hours kForever(1);
  server::Slots slots(1, 3);
  ASSERT_TRUE(slots.Take(kForever));
  EXPECT_FALSE(slots.Take(std::chrono::milliseconds(1)));
  std::vector<size_t> served;  // Guarded by the one slot.
  std::vector<std::jthread> waiters;
  for (size_t i = 0; i < 3; ++i) {
    waiters.emplace_back([&, i] {
      EXPECT_TRUE(slots.Take(kForever));
      served.push_back(i);
      slots.Return();
    });
    while (slots.waiting() <= i) std::this_thread::yield();
  }
  EXPECT_FALSE(slots.Take(kForever));
  slots.Return();
  waiters.clear();
  EXPECT_EQ(served, (std::vector<size_t>{0, 1, 2}));
}

}  // namespace
}  // namespace tensorkeep
