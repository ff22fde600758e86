#include "core/wire/framing.h"

#include "tensorkeep/v1/save.pb.h"
#include "tests/support/testing.h"

namespace tensorkeep::wire {
namespace {

Payload CutAtRandom(const std::string& bytes, std::mt19937_64& random) {
  Payload payload;
  for (Bytes rest = AsBytes(bytes); !rest.empty();
       rest = rest.subspan(payload.pieces.back().size())) {
    payload.pieces.push_back(rest.first(Between(random, 0, std::min<size_t>(rest.size(), 9))));
  }
  return payload;
}

v1::WriteRequest SampleRequest() {
  v1::WriteRequest request;
  request.set_upload_id("id");
  request.set_segment(300);
  request.add_claims()->set_chunk(5);
  request.set_checksums(RandomBytes(32, 1));
  return request;
}

TEST(Framing, WhatIsSentIsOrdinaryProtobuf) {
  const std::string data = RandomBytes(20'000, 2);
  v1::WriteRequest request = SampleRequest();
  const std::string framed = request.SerializeAsString() + DataFieldPrefix(data.size()) + data;
  request.set_data(data);
  EXPECT_EQ(framed, request.SerializeAsString());
}

TEST(Framing, FindsTheDataInPlaceWhereverItStandsAndHoweverItIsCut) {
  std::mt19937_64 random(1);
  v1::WriteRequest stale;
  stale.set_data("replaced by the later occurrence");
  v1::WriteRequest wanted;
  wanted.set_data(RandomBytes(300, 3));
  const std::string others =
      SampleRequest().SerializeAsString() + FromHex("a506 01020304  a906 0102030405060708");
  const std::string message = stale.SerializeAsString() + wanted.SerializeAsString() + others;
  for (int round = 0; round < 100; ++round) {
    const SplitMessage split = Must(SplitDataField(CutAtRandom(message, random)));
    std::string data;
    for (const Bytes piece : split.data) data += AsText(piece);
    ASSERT_EQ(data, wanted.data());
    ASSERT_EQ(split.other_fields, others);
    ASSERT_EQ(AsText(split.data[0]).data(), &message[message.find(wanted.data())]);
  }
}

TEST(Framing, RefusesWhatProtobufRefusesWhenAMessageIsCutShort) {
  v1::WriteRequest request = SampleRequest();
  request.set_data(RandomBytes(200, 4));
  const std::string message = request.SerializeAsString();
  for (size_t size = 0; size <= message.size(); ++size) {
    EXPECT_EQ(SplitDataField({{AsBytes(message).first(size)}}).ok(),
              request.ParseFromString(message.substr(0, size)))
        << size;
  }
}

}  // namespace
}  // namespace tensorkeep::wire
