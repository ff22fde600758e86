// How many connections a client holds for its calls with data.
#include "client/lib/rpc/bulk_channels.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <gtest/gtest.h>

namespace tensorkeep {
namespace {

using enum BulkChannels::Outcome;

class BulkChannelsTest : public testing::Test {
 protected:
  // No call is made, so these never connect.
  BulkChannels channels_{
      [] { return grpc::CreateChannel("127.0.0.1:1", grpc::InsecureChannelCredentials()); }};
};

TEST_F(BulkChannelsTest, CallsAtOnceGetTheirOwnUpToTheLimitAndLaterOnesReuseThem) {
  const auto first = channels_.Take(2);
  const auto second = channels_.Take(2);
  EXPECT_NE(first, second);
  channels_.Return(second, kSentData);
  EXPECT_EQ(channels_.Take(2), second);
  EXPECT_EQ(channels_.Take(2), first);
}

TEST_F(BulkChannelsTest, OneWhoseServerIsNotReadyIsNotUsedAgain) {
  const auto first = channels_.Take(4);
  channels_.Return(first, kRefusedAsNotReady);
  EXPECT_NE(channels_.Take(4), first);
}

TEST_F(BulkChannelsTest, ACrowdedServerIsLeftOneThatHasSentNoData) {
  const auto first = channels_.Take(4);
  const auto second = channels_.Take(4);
  channels_.Return(first, kRefusedAsBusy);
  channels_.Return(second, kRefusedAsBusy);
  EXPECT_EQ(first.use_count(), 1);
  EXPECT_EQ(channels_.Take(4), second);
  EXPECT_EQ(channels_.Take(4), second);

  channels_.Return(second, kSentData);
  channels_.Return(second, kSentData);
  EXPECT_EQ(second.use_count(), 1);
  EXPECT_NE(channels_.Take(4), second);
}

}  // namespace
}  // namespace tensorkeep
