// The parts of the S3 store that need no store. Nothing here opens a connection.
#include <atomic>
#include <thread>

#include "server/objects/s3/keys/issuers.h"
#include "server/objects/s3/s3_store.h"
#include "server/objects/s3/url.h"
#include "tests/support/test_os.h"
#include "tests/support/testing.h"

namespace tensorkeep::server {
namespace {

TEST(S3SpoolTest, IsFullFromAFailedWriteUntilSuchAnObjectFits) {
  const TempFolder spool;
  TestOs os;
  const auto store = OpenS3Store(os, {.bucket = "b", .endpoint = "http://127.0.0.1:0"},
                                 NotFound("no keys"), spool.path());
  const auto fail = [&](std::string_view failing, StatusCode code) {
    os.SetHook([=](std::string_view operation, const Path&) {
      return operation == failing ? Error(code, "refused") : OkStatus();
    });
  };
  const auto write = [&] { return Must(store->Create("x", 8 * kMiB))->Append(AsBytes("x")); };

  os.SetSpace({kGiB, 8 * kMiB - 1});
  fail("write", StatusCode::kInternal);
  EXPECT_TRUE(Fails(write(), StatusCode::kUnavailable, "the spool"));
  EXPECT_OK(store->CheckRoomToWrite());
  fail("write", StatusCode::kResourceExhausted);
  EXPECT_TRUE(Fails(write(), StatusCode::kUnavailable, "the spool"));
  os.SetHook(nullptr);
  EXPECT_TRUE(Fails(store->CheckRoomToWrite(), StatusCode::kUnavailable, spool.path().string()));

  // A quota refuses what the disk has room for.
  os.SetSpace({kGiB, 8 * kMiB});
  fail("allocate", StatusCode::kResourceExhausted);
  EXPECT_TRUE(Fails(store->CheckRoomToWrite(), StatusCode::kUnavailable, "the spool"));
  os.SetHook(nullptr);
  EXPECT_OK(store->CheckRoomToWrite());
  EXPECT_TRUE(Must(os.List(spool.path())).empty());
}

TEST(S3UrlTest, ARedirectKeepsItsParametersAndItsTls) {
  EXPECT_EQ(Must(RedirectedUrl("https://a.test/?list-type=2&prefix=p%2F", "https://b.test:9/?m#x")),
            "https://b.test:9/?list-type=2&m=&prefix=p%2F");
  EXPECT_EQ(Must(RedirectedUrl("http://a.test/k", "https://me:pw@b.test/k")), "https://b.test/k");
  EXPECT_TRUE(Fails(RedirectedUrl("https://a.test/k", "HTTP://a.test/k"), StatusCode::kInternal,
                    "from https to http"));
  EXPECT_TRUE(Fails(RedirectedUrl("http://a.test/k", "ftp://a.test/k"), StatusCode::kInternal,
                    "no http or https"));
}

TEST(S3UrlTest, AContainerUrlWithoutTlsNamesLoopbackOrAnAgent) {
  for (const char* url : {"http://127.0.0.1:80/a", "http://127.9.9.9", "http://localhost/a",
                          "http://[::1]:8/a", "http://169.254.170.2/v2", "http://169.254.170.23/v1",
                          "http://[fd00:ec2::23]/v1", "https://keys.test/a"})
    EXPECT_OK(CheckContainerUrl(url)) << url;
  for (const char* url : {"http://keys.test/a", "http://192.0.2.1/a", "http://127.0.0.1.keys.test/",
                          "http://localhost@keys.test/", "http://keys.test#@localhost/"})
    EXPECT_TRUE(IsRefused(CheckContainerUrl(url), "only loopback")) << url;
  EXPECT_TRUE(IsRefused(CheckContainerUrl("127.0.0.1/a"), "must have the form"));
}

TEST(S3KeysTest, AnExpirationMayHaveAnyZoneOrNone) {
  for (const char* time :
       {"2001-09-09T01:46:40Z", "2001-09-09T03:46:40.000+02:00", "2001-09-09T01:46:40"})
    EXPECT_EQ(Must(IssuedKeys({"a", "b"}, time)).expires_unix_ms, 1'000'000'000'000) << time;
}

// Its issuer numbers its keys, and each lasts an hour.
class RenewingKeysTest : public testing::Test {
 protected:
  StatusOr<S3Keys> Fetch(const std::stop_token& /*stop*/) {
    const int number = ++fetches_;
    held_.wait(true);
    if (failing_) return Invalid("it is away");
    return S3Keys{std::to_string(number), "secret", "", os_.NowUnixMs() + 3'600'000};
  }

  void AwaitKeys(const std::string& id) {
    while (keys_->Get().value_or(S3Keys()).id != id) std::this_thread::yield();
  }

  TestOs os_;
  std::atomic<int> fetches_ = 0;
  std::atomic<bool> held_ = false;
  std::atomic<bool> failing_ = false;
  const std::unique_ptr<KeySource> keys_ =
      RenewKeysWith(os_, "the issuer", std::bind_front(&RenewingKeysTest::Fetch, this));
};

TEST_F(RenewingKeysTest, AreRenewedEarlyWithoutHoldingUpARequest) {
  EXPECT_EQ(Must(keys_->Get()).id, "1");
  os_.Advance(std::chrono::minutes(40));
  EXPECT_EQ(Must(keys_->Get()).id, "1");
  EXPECT_EQ(fetches_, 1);

  held_ = true;
  os_.Advance(std::chrono::minutes(6));
  for (int i = 0; i < 100; ++i) EXPECT_EQ(Must(keys_->Get()).id, "1");
  held_ = false;
  held_.notify_all();
  AwaitKeys("2");
  EXPECT_EQ(fetches_, 2);
}

TEST_F(RenewingKeysTest, OutlastAnIssuersOutageUntilTheyExpire) {
  EXPECT_EQ(Must(keys_->Get()).id, "1");
  failing_ = true;
  os_.Advance(std::chrono::minutes(50));
  while (fetches_ < 3) {
    ASSERT_EQ(Must(keys_->Get()).id, "1");
    os_.Advance(std::chrono::milliseconds(10));
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  os_.Advance(std::chrono::minutes(10));
  EXPECT_TRUE(IsRefused(keys_->Get(), "the issuer: it is away"));
  failing_ = false;
  os_.Advance(std::chrono::minutes(1));
  while (!keys_->Get().ok()) std::this_thread::yield();
  EXPECT_NE(Must(keys_->Get()).id, "1");
}

TEST_F(RenewingKeysTest, AreRenewedWhenTheStoreRejectsThem) {
  EXPECT_EQ(Must(keys_->Get()).id, "1");
  keys_->NoteRejected();
  os_.Advance(std::chrono::seconds(10));
  AwaitKeys("2");
  EXPECT_EQ(fetches_, 2);
}

}  // namespace
}  // namespace tensorkeep::server
