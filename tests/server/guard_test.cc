// The table of methods, and the guard that applies each row's rules.
#include "server/rpc/guard.h"

#include <set>

#include "server/app/storage.h"
#include "server/rpc/methods.h"
#include "tests/support/testing.h"

namespace tensorkeep::server {
namespace {

// Receives empty requests, and counts what is sent.
class CountingStream final : public wire::Stream {
 public:
  Status Send(const google::protobuf::Message& /*message*/,
              const wire::Payload* /*payload*/) override {
    ++sent;
    return OkStatus();
  }

  StatusOr<bool> Receive(google::protobuf::Message& /*message*/,
                         wire::Payload* /*payload*/) override {
    return true;
  }

  int sent = 0;
};

class GuardTest : public testing::Test {
 protected:
  const TempFolder folder_;
  Storage storage_ = Must(Storage::Open(Os::Real(), {folder_ / "store"}));
  Store store_{*storage_.catalog, *storage_.objects, *storage_.journal, {}};
  AccessCache cache_;
  const Caller stranger_ = {"a stranger"};
  CountingStream client_;
  Status verdict_;
  const AccessRules rules_ = {
      v1::ListRequest::descriptor(), v1::ListResponse::descriptor(),
      [this](const Rights&, google::protobuf::Message&) { return verdict_; }};
  Guard guard_{rules_, Rights(store_, cache_, stranger_), stranger_, client_};
  wire::Stream& stream_ = guard_;
  v1::ListRequest request_;
};

TEST_F(GuardTest, AMessageOfATypeThatTheRowDoesNotNameIsRefused) {
  v1::DeleteRequest other;
  EXPECT_TRUE(Fails(stream_.Receive(other).status(), StatusCode::kInternal, "DeleteRequest"));
  ASSERT_OK(stream_.Receive(request_));
  EXPECT_TRUE(
      Fails(stream_.Send(v1::GetUsageResponse()), StatusCode::kInternal, "GetUsageResponse"));
  EXPECT_EQ(client_.sent, 0);
  EXPECT_OK(stream_.Send(v1::ListResponse()));
  EXPECT_EQ(client_.sent, 1);
}

TEST_F(GuardTest, NothingIsSentUntilTheRightsHavePassed) {
  EXPECT_FALSE(stream_.Send(v1::ListResponse()).ok());
  verdict_ = Error(StatusCode::kPermissionDenied, "no");
  EXPECT_EQ(stream_.Receive(request_).status(), verdict_);
  EXPECT_FALSE(stream_.Send(v1::ListResponse()).ok());
  EXPECT_EQ(client_.sent, 0);
}

TEST_F(GuardTest, EachCallOfTheServiceHasOneRow) {
  const google::protobuf::ServiceDescriptor* const service =
      google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(
          std::string(wire::kServiceName));
  ASSERT_NE(service, nullptr);
  std::multiset<const google::protobuf::Descriptor*> declared;
  std::multiset<const google::protobuf::Descriptor*> served;
  for (int i = 0; i < service->method_count(); ++i)
    declared.insert(service->method(i)->input_type());
  for (const Method& method : CheckpointMethods(store_, cache_)) served.insert(method.request);
  EXPECT_EQ(served, declared);
}

}  // namespace
}  // namespace tensorkeep::server
