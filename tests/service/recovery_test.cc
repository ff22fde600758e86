#include <future>
#include <thread>

#include "client/lib/rpc/connection.h"
#include "core/wire/busy.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

class RecoveryTest : public ServiceTest {
 protected:
  const Tensors model_ = {{"w", RandomBytes(14 * kMiB, 1)}};
};

TEST_F(RecoveryTest, ASaveRidesOutARestartAndSendsNoStoredSegmentAgain) {
  const Client one_at_a_time({.server = server_->address(), .parallelism = 1});
  std::future<void> restart;
  const Control restart_midway = {.on_progress = [&](Progress progress) {
    if (progress.done_bytes != 8 * kMiB) return;
    // The second segment's call is still open, and may or may not end in time.
    restart = std::async(std::launch::async, [&] { Restart(); });
    restart.wait_for(std::chrono::milliseconds(300));
  }};
  const SaveResult saved =
      Must(one_at_a_time.Save("r", SourceOf(model_), {.control = restart_midway}));
  restart.get();
  EXPECT_LE(saved.sent_bytes, 18 * kMiB);
  EXPECT_TRUE(Must(LoadAll("r")) == model_);
  EXPECT_EQ(BytesOnDisk(), saved.checkpoint.stored_bytes());
}

TEST_F(RecoveryTest, ALeaseOutlivesAnOutageLongerThanItself) {
  ASSERT_OK(Save("old", model_));
  const std::unique_ptr<Checkpoint> reader = Must(client_.Open("old"));
  Upload upload = Must(client_.Begin("r", SourceOf(model_).manifest()));
  ASSERT_OK(Purge("old"));
  server_.reset();
  os_.Advance(3 * settings_.lease);
  Restart();
  Wait(std::chrono::seconds(1));
  EXPECT_OK(upload.Write(SourceOf(model_)));
  EXPECT_OK(upload.Commit());
  EXPECT_TRUE(Must(reader->LoadBytes("w")) == model_.at("w"));
}

TEST_F(RecoveryTest, ALiveClientRenewsItsLease) {
  settings_.lease = std::chrono::seconds(3);
  Restart();
  Upload upload = Must(client_.Begin("r", SourceOf({}).manifest()));
  std::this_thread::sleep_for(settings_.lease + std::chrono::milliseconds(200));
  Wait(std::chrono::seconds(0));
  EXPECT_OK(upload.Commit());
}

TEST_F(RecoveryTest, ACancelledSaveLeavesNothingAndACancelledLoadSaysSo) {
  std::stop_source stop;
  const Control cancel_midway = {.on_progress =
                                     [&](Progress progress) {
                                       if (progress.done_bytes > 6 * kMiB) stop.request_stop();
                                     },
                                 .stop = stop.get_token()};
  EXPECT_TRUE(absl::IsCancelled(Save("r", model_, {.control = cancel_midway}).status()));
  EXPECT_TRUE(Must(client_.ListUploads()).empty());
  Restart();  // Waits for the handlers, which clean up after themselves.
  EXPECT_EQ(BytesOnDisk(), 0);

  ASSERT_OK(Save("r", model_));
  std::string loaded(14 * kMiB, '\0');
  EXPECT_TRUE(absl::IsCancelled(
      Must(client_.Open("r"))->Load({"w", AsMutableBytes(loaded)}, {.control = cancel_midway})));
}

TEST_F(RecoveryTest, AResumedSaveSendsOnlyWhatIsMissingAndNeverMixesInOtherData) {
  const Client one_at_a_time({.server = server_->address(), .parallelism = 1});
  const Tensors other = {{"w", RandomBytes(14 * kMiB, 2)}};
  for (const auto& [run, again] : {std::pair("same", &model_), {"changed", &other}}) {
    // The client cannot abort, as if it had been killed.
    std::stop_source stop;
    const Control cut_off = {.on_progress =
                                 [&](Progress progress) {
                                   if (progress.done_bytes <= 8 * kMiB || !server_) return;
                                   stop.request_stop();
                                   server_.reset();
                                 },
                             .stop = stop.get_token()};
    EXPECT_FALSE(
        one_at_a_time.Save(run, SourceOf(model_), {.control = cut_off, .resume = true}).ok());
    Restart();
    os_.Advance(std::chrono::seconds(11));

    const SaveResult saved = Must(Save(run, *again, {.resume = true}));
    EXPECT_EQ(saved.sent_bytes, (again == &model_ ? 6 : 14) * kMiB);
    EXPECT_TRUE(Must(LoadAll(run)) == *again);
    EXPECT_TRUE(Must(client_.ListUploads()).empty());
  }
}

TEST_F(RecoveryTest, BusyIsWaitedOutAndAStalledCallLosesItsSlot) {
  rpc_.data_slots = 1;
  rpc_.crowded_stall_limit = std::chrono::seconds(1);
  rpc_.stall_limit = std::chrono::hours(1);
  Restart();
  const std::unique_ptr<Transport> transport = Must(Transport::Create(server_->address(), 1));
  std::promise<void> holding;
  std::future<Status> stalled = std::async(std::launch::async, [&] {
    const Upload upload = Must(client_.Begin("stalled", SourceOf(model_).manifest()));
    return transport->Call(*v1::WriteRequest::descriptor(), {},
                           [&](wire::Stream& stream) -> Status {
                             v1::WriteRequest opening;
                             opening.set_upload_id(upload.id());
                             opening.set_byte_order(v1::BYTE_ORDER_LITTLE);
                             TK_RETURN_IF_ERROR(stream.Send(opening));
                             while (Objects("segment").empty()) std::this_thread::yield();
                             holding.set_value();
                             while (Listed().empty())
                               std::this_thread::sleep_for(std::chrono::milliseconds(50));
                             return OkStatus();
                           });
  });
  holding.get_future().wait();
  const Client impatient({.server = server_->address(), .retry_for = std::chrono::seconds(10)});
  EXPECT_OK(impatient.Save("r", SourceOf(model_)));
  EXPECT_TRUE(absl::IsUnavailable(stalled.get()));
}

TEST_F(RecoveryTest, RetriesAtABusyServerOpenNoFurtherConnections) {
  rpc_.data_slots = rpc_.queue_length = 0;
  Restart();
  const std::unique_ptr<Transport> transport = Must(Transport::Create(server_->address(), 4));
  // The server runs in this process, so this counts both ends.
  const auto sockets_after_refusal = [&] {
    EXPECT_TRUE(wire::IsBusy(transport->Call(*v1::WriteRequest::descriptor(), {.bulk = true},
                                             [](wire::Stream&) { return OkStatus(); })));
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                                 [](const auto& entry) {
                                   std::error_code gone;
                                   return entry.is_socket(gone);
                                 });
  };
  const auto at_first = sockets_after_refusal();
  for (int retry = 0; retry < 4; ++retry) EXPECT_LE(sockets_after_refusal(), at_first);
}

TEST_F(RecoveryTest, AfterAnIoErrorTheServerIsNotReadyUntilItCanWriteAgain) {
  for (const char* failing : {"catalog.db-wal", "probe"}) {
    server::Readiness readiness(server_->store());
    os_.SetHook([&](std::string_view operation, const Path& path) {
      return operation == "write" && path.filename() == failing
                 ? Error(StatusCode::kInternal, "injected")
                 : OkStatus();
    });
    EXPECT_OK(readiness.Probe());
    readiness.NoteOutcome(Error(StatusCode::kInternal, "some call's"));
    for (int i = 0; i < 2; ++i)
      EXPECT_TRUE(Fails(readiness.Probe(), StatusCode::kInternal, "injected"));
    os_.SetHook(nullptr);
    EXPECT_OK(readiness.Probe());
    EXPECT_TRUE(Objects().empty());
  }
}

TEST_F(RecoveryTest, ASecondServerOnTheFolderOrThePortIsRefused) {
  EXPECT_TRUE(Fails(server::Storage::Open(os_, {folder_ / "store"}),
                    StatusCode::kFailedPrecondition, "in use by another server"));
  EXPECT_TRUE(Fails(
      server::Server::Start(Must(server::Storage::Open(os_, {folder_ / "second"})), {.rpc = rpc_}),
      StatusCode::kFailedPrecondition, "the port is in use"));
}

TEST_F(RecoveryTest, AForeignFolderOrANewerFormatIsRefused) {
  WriteWholeFile(folder_ / "home/thesis.tex", "");
  EXPECT_TRUE(Fails(server::Storage::Open(os_, {folder_ / "home"}), StatusCode::kFailedPrecondition,
                    "not a Tensorkeep folder"));
  WriteWholeFile(folder_ / "newer/FORMAT", "tensorkeep 3\n");
  EXPECT_TRUE(Fails(server::Storage::Open(os_, {folder_ / "newer"}),
                    StatusCode::kFailedPrecondition, "use a newer server"));
}

TEST_F(RecoveryTest, ACopyWithinOneServerDoesNotWaitForItsOwnSlot) {
  rpc_.data_slots = 1;
  Restart();
  ASSERT_OK(Save("a/r", model_));
  ASSERT_OK(client_.Save("b/r", *Must(client_.Open("a/r"))));
  EXPECT_TRUE(Must(LoadAll("b/r")) == model_);
}

}  // namespace
}  // namespace tensorkeep
