// Saves on the server's host, whose data passes through shared memory.
#include "client/lib/local/shared_write.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "core/os/shared_memory.h"
#include "tests/service/counting_transport.h"
#include "tests/service/fixture.h"

namespace tensorkeep {
namespace {

class SharedWriteTest : public ServiceTest {
 protected:
  // Returns a request that says that the memory begins with an upload's only chunk.
  static v1::WriteSharedRequest RequestFor(const Upload& upload, SharedMemory::Address address,
                                           Bytes values) {
    v1::WriteSharedRequest request;
    request.mutable_memory()->set_process(address.process);
    request.mutable_memory()->set_fd(address.descriptor);
    request.mutable_memory()->set_secret(address.secret.Encode());
    request.mutable_write()->set_upload_id(upload.id());
    request.mutable_write()->set_byte_order(v1::BYTE_ORDER_LITTLE);
    request.mutable_write()->set_checksums(HashOf(values).Encode());
    request.set_size(values.size());
    return request;
  }

  Status Send(const v1::WriteSharedRequest& request) {
    return calls_.Call(*v1::WriteSharedRequest::descriptor(), {},
                       [&](wire::Stream& stream) { return stream.Send(request); });
  }

  // The server runs in this process, so this counts its descriptors and mappings too.
  static size_t SharedMemoryCount() {
    size_t count = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code gone;
      count += read_symlink(entry.path(), gone).string().starts_with("/memfd:tensorkeep") ? 1 : 0;
    }
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
      count += line.find("/memfd:tensorkeep") != std::string::npos ? 1 : 0;
    return count;
  }

  CountingTransport& calls_ = CountCallsOf(client_, server_->address());
  // Three segments, each longer than the ring.
  const Tensors model_ = {{"a", RandomBytes(7 * kMiB + 5, 1)}, {"b", RandomBytes(4 * kMiB, 2)}};
  const Tensors small_ = {{"w", RandomBytes(1000, 3)}};
};

TEST_F(SharedWriteTest, NoDataCrossesTheSocketAndNoMemoryOutlivesTheSave) {
  EXPECT_EQ(Must(Save("r", model_)).sent_bytes, 11 * kMiB + 5);
  EXPECT_EQ(calls_.Take("WriteShared").calls, 3);
  EXPECT_EQ(calls_.Take("Write").calls, 0);
  EXPECT_EQ(SharedMemoryCount(), 0);
  EXPECT_TRUE(Must(LoadAll("r")) == model_);

  CountingTransport& calls = CountCallsOf(client_, server_->address(), TransportChoice::kGrpc);
  ASSERT_OK(Save("other", model_));
  EXPECT_EQ(calls.Take("WriteShared").calls, 0);
  EXPECT_EQ(calls.Take("Write").bytes, 11 * kMiB + 5);
}

TEST_F(SharedWriteTest, ACallThatTheServerRefusesAsBusyMakesNoMemory) {
  rpc_.data_slots = rpc_.queue_length = 0;
  Restart();
  Connection connection({.server = server_->address()}, nullptr);
  std::stop_source after_one_attempt;
  const auto send = [&](wire::Stream& stream) {
    const wire::Payload data = {{AsBytes(small_.at("w"))}};
    Status status = stream.Send(v1::WriteRequest());
    if (status.ok()) status = stream.Send(v1::WriteRequest(), &data);
    EXPECT_EQ(SharedMemoryCount(), 0);
    after_one_attempt.request_stop();
    return status;
  };
  EXPECT_FALSE(SharedWriter(connection).Write(send, after_one_attempt.get_token()).ok());
  EXPECT_TRUE(after_one_attempt.stop_requested());
}

TEST_F(SharedWriteTest, ReuseAndCompressionWorkThere) {
  Tensors model = model_;
  for (char& byte : model["a"]) byte &= 0x0F;
  EXPECT_LT(Must(Save("r", model, {.compress = true})).checkpoint.stored_bytes(), 8 * kMiB);
  model["a"][5 * kMiB] ^= 1;
  EXPECT_EQ(Must(Save("r", model, {.compress = true})).sent_bytes, kMiB);
  EXPECT_EQ(calls_.Take("Write").calls, 0);
  EXPECT_TRUE(Must(LoadAll("r")) == model);
}

TEST_F(SharedWriteTest, BytesThatDifferFromTheirChecksumAreNotStored) {
  Upload upload = Must(client_.Begin("r", SourceOf(small_).manifest()));
  const auto memory = Must(SharedMemory::Create(kMiB));
  const Bytes values = AsBytes(small_.at("w"));
  const v1::WriteSharedRequest request = RequestFor(upload, memory->address(), values);
  CopyBytes(values, memory->writable_bytes());
  memory->writable_bytes()[999] ^= std::byte{1};
  EXPECT_TRUE(Fails(Send(request), StatusCode::kDataLoss, "changed while it was being sent"));
  EXPECT_TRUE(Fails(upload.Commit(), StatusCode::kFailedPrecondition, "still lacks 1"));

  memory->writable_bytes()[999] ^= std::byte{1};
  ASSERT_OK(Send(request));
  ASSERT_OK(upload.Commit());
  EXPECT_EQ(Must(LoadAll("r")), small_);
}

TEST_F(SharedWriteTest, ARangeOutsideTheMemoryIsRefused) {
  const Upload upload = Must(client_.Begin("r", SourceOf(small_).manifest()));
  const auto memory = Must(SharedMemory::Create(kBlockBytes));
  for (const uint32_t offset : {uint32_t{kBlockBytes - 999}, UINT32_MAX}) {
    auto request = RequestFor(upload, memory->address(), AsBytes(small_.at("w")));
    request.set_offset(offset);
    EXPECT_TRUE(IsRefused(Send(request), "outside the shared memory"));
  }
}

TEST_F(SharedWriteTest, TheServerOpensOnlyTheCallersOwnSealedMemory) {
  const Upload upload = Must(client_.Begin("r", SourceOf(small_).manifest()));
  const auto memory = Must(SharedMemory::Create(kMiB));
  const auto oversized = Must(SharedMemory::Create(SharedMemory::kMostBytes + kBlockBytes));
  const auto [process, descriptor, secret] = memory->address();
  const int unsealed = memfd_create(("tensorkeep-" + secret.Hex()).c_str(), MFD_CLOEXEC);
  ASSERT_EQ(ftruncate(unsealed, kMiB), 0);
  WriteWholeFile(folder_ / "file", small_.at("w"));
  const int file = open((folder_ / "file").c_str(), O_RDONLY | O_CLOEXEC);

  for (const SharedMemory::Address& address :
       {SharedMemory::Address{process, descriptor, RandomHash()},
        {process, static_cast<uint32_t>(unsealed), secret},
        {process, static_cast<uint32_t>(file), secret},
        {process, 1'000'000, secret},
        oversized->address()}) {
    EXPECT_TRUE(Fails(Send(RequestFor(upload, address, AsBytes(small_.at("w")))),
                      StatusCode::kUnimplemented, "cannot open that memory"));
  }
  close(unsealed);
  close(file);
}

}  // namespace
}  // namespace tensorkeep
