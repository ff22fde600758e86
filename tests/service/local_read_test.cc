// Loads on the server's host, where the client reads the segments itself.
#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>

#include "client/lib/rpc/connection.h"
#include "core/os/local_socket.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

using std::chrono_literals::operator""ms;

class LocalReadTest : public ServiceTest {
 protected:
  // Counts the server's own reads of segments from now on. It reads each index once for each call.
  void CountServerReads() {
    server_reads_ = 0;
    os_.SetHook([this](std::string_view operation, const Path& path) {
      if (operation == "read" && path.extension() == ".segment") ++server_reads_;
      return OkStatus();
    });
  }

  // Locates all of the first blob, under a lease of its own.
  StatusOr<v1::LocateResponse> Locate(const std::string& name, bool with_lease = true) {
    v1::OpenRequest open;
    open.set_name(name);
    const auto opened = Must(connection_.Ask<v1::OpenResponse>(open));
    v1::LocateRequest request;
    request.set_checkpoint_id(opened.checkpoint().id());
    if (with_lease) request.set_lease_id(opened.lease_id());
    request.add_slices();
    return connection_.Ask<v1::LocateResponse>(request);
  }

  static StatusOr<Datagram> Present(const v1::Ticket& ticket, const std::string& secret,
                                    std::chrono::milliseconds timeout) {
    const LocalSocket socket = Must(LocalSocket::Bind(ticket.socket()));
    TK_RETURN_IF_ERROR(socket.Send(ticket.socket(), secret));
    return socket.Receive(timeout);
  }

  static size_t OpenSegmentCount() {
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                                 [](const std::filesystem::directory_entry& entry) {
                                   std::error_code gone;
                                   return read_symlink(entry.path(), gone).extension() ==
                                          ".segment";
                                 });
  }

  ~LocalReadTest() override { os_.SetHook(nullptr); }

  Connection connection_{{.server = server_->address()}, nullptr};
  std::atomic<int> server_reads_ = 0;
  // Four chunks, in one segment.
  const Tensors model_ = {{"w", RandomBytes(3 * kMiB + 100, 1)}};
};

TEST_F(LocalReadTest, TheServerReadsOnlyTheIndexUnlessTheClientChoosesGrpc) {
  ASSERT_OK(Save("r", model_));
  CountServerReads();
  EXPECT_TRUE(Must(LoadAll("r")) == model_);
  EXPECT_EQ(server_reads_, 1);

  client_ = Client({.server = server_->address(), .transport = TransportChoice::kGrpc});
  CountServerReads();
  EXPECT_TRUE(Must(LoadAll("r")) == model_);
  EXPECT_EQ(server_reads_, 5);
}

TEST_F(LocalReadTest, CompressedAndReusedChunksAreReadLocallyToo) {
  Tensors model = model_;
  for (char& byte : model["w"]) byte &= 0x0F;
  EXPECT_LT(Must(Save("r", model, {.compress = true})).checkpoint.stored_bytes(), 2 * kMiB);
  model["w"][kMiB] ^= 1;
  EXPECT_EQ(Must(Save("r", model, {.compress = true})).sent_bytes, kMiB);
  CountServerReads();
  EXPECT_TRUE(Must(LoadAll("r")) == model);
  EXPECT_EQ(server_reads_, 1);
}

TEST_F(LocalReadTest, WideColumnsAreReadLocallyAndNarrowOnesByTheServer) {
  constexpr uint64_t kSide = 1500;
  const std::string values = RandomBytes(kSide * kSide, 2);
  CheckpointBuilder builder;
  builder.AddTensor("w", v1::DTYPE_UINT8, {kSide, kSide}, AsBytes(values));
  ASSERT_OK(client_.Save("r", Must(builder.Build())));
  const auto checkpoint = Must(client_.Open("r"));
  for (const uint64_t width : {700, 3}) {
    std::string expected;
    for (uint64_t row = 5; row < kSide; ++row) expected += values.substr(row * kSide + 11, width);
    std::string loaded(expected.size(), '\0');
    CountServerReads();
    ASSERT_OK(checkpoint->Load({"w", AsMutableBytes(loaded), Box{{5, 11}, {kSide - 5, width}}}));
    EXPECT_TRUE(loaded == expected) << width;
    EXPECT_EQ(server_reads_ == 1, width == 700) << server_reads_;
  }
}

TEST_F(LocalReadTest, ALoadOfMoreSegmentsThanATicketHoldsIsWhole) {
  constexpr uint32_t kWriters = LocalSocket::kMostDescriptors + 6;
  const std::string values = RandomBytes(kWriters * kKiB, 3);
  CheckpointBuilder builder;
  const uint32_t blob = builder.AddTensor("w", v1::DTYPE_UINT8, {values.size()});
  for (uint32_t i = 0; i < kWriters; ++i)
    builder.AddShard(blob, {{i * kKiB}, {kKiB}}, i, AsBytes(values).subspan(i * kKiB, kKiB));
  ASSERT_OK(client_.Save("r", Must(builder.Build())));
  EXPECT_EQ(Must(Locate("r")).declined_size(), 1);
  EXPECT_TRUE(Must(LoadAll("r")).at("w") == values);
}

TEST_F(LocalReadTest, RotIsReportedAndRecorded) {
  ASSERT_OK(Save("r", model_));
  FlipBit(Objects("segment").at(0), 2 * kMiB);
  EXPECT_TRUE(Fails(LoadAll("r").status(), StatusCode::kDataLoss, "does not match its checksum"));
  EXPECT_FALSE(Must(client_.List("r")).at(0).damage().empty());
}

TEST_F(LocalReadTest, NoDescriptorOutlivesALoad) {
  ASSERT_OK(Save("r", model_));
  const auto checkpoint = Must(client_.Open("r"));
  ASSERT_OK(checkpoint->LoadBytes("w"));
  // The server shares this process, and closes its copies before it takes the next ticket.
  server_.reset();
  EXPECT_EQ(OpenSegmentCount(), 0);
}

TEST_F(LocalReadTest, ATicketNeedsALeaseAndItsSecretAndWorksOnce) {
  ASSERT_OK(Save("r", model_));
  EXPECT_TRUE(Fails(Locate("r", /*with_lease=*/false).status(), StatusCode::kNotFound, "lease"));

  const v1::Ticket ticket = Must(Locate("r")).ticket();
  EXPECT_FALSE(Present(ticket, ticket.server_secret(), 100ms).ok());
  const Datagram answer = Must(Present(ticket, ticket.client_secret(), 60'000ms));
  EXPECT_EQ(answer.text, ticket.server_secret());
  EXPECT_EQ(answer.descriptors.size(), 1);
  EXPECT_FALSE(Present(ticket, ticket.client_secret(), 100ms).ok());
}

TEST_F(LocalReadTest, ADescriptorGivesNoWayToWrite) {
  ASSERT_OK(Save("r", model_));
  ASSERT_EQ(chmod(Objects("segment").at(0).c_str(), 0666), 0);
  const v1::Ticket ticket = Must(Locate("r")).ticket();
  const Datagram answer = Must(Present(ticket, ticket.client_secret(), 60'000ms));
  const int file = answer.descriptors.at(0).number();
  EXPECT_EQ(fcntl(file, F_GETFL) & O_ACCMODE, O_RDONLY);
  struct stat info = {};
  ASSERT_EQ(fstat(file, &info), 0);
  EXPECT_EQ(info.st_mode & 0777, 0644);
}

TEST_F(LocalReadTest, ALoadGoesOnAfterTheServerHasRestarted) {
  ASSERT_OK(Save("r", model_));
  const auto checkpoint = Must(client_.Open("r"));
  ASSERT_OK(checkpoint->LoadBytes("w"));
  Restart();
  CountServerReads();
  EXPECT_TRUE(Must(checkpoint->LoadBytes("w")) == model_.at("w"));
  EXPECT_EQ(server_reads_, 1);
}

}  // namespace
}  // namespace tensorkeep
