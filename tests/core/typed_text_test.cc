#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/manifest/forecast.h"
#include "core/manifest/name.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

TEST(Sizes, AreAcceptedAsPeopleTypeThem) {
  const std::pair<const char*, uint64_t> cases[] = {
      {"0", 0},
      {"4096", 4096},
      {"500G", 500'000'000'000},
      {"1.5 TiB", 1'649'267'441'664},
      {"2tb", 2'000'000'000'000},
      {" 1GiB\n", 1'073'741'824},
      {"64Mi", 67'108'864},
      {".5k", 500},
      {"10 B", 10},
      {"4.35GB", 4'350'000'000},
      {"9223372036854775807", 9'223'372'036'854'775'807}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(Must(ParseSize(text)), bytes) << text;
}

TEST(Sizes, AnythingElseGetsAMessage) {
  for (const char* text : {"", "G", "-1", "1,5G", "1,000", "1.500", "1e9", "5 gigs", "1.2.3G",
                           "0x10", "1 000", "9000PiB", "nan", "5G5"}) {
    EXPECT_TRUE(IsRefused(ParseSize(text), "is not a size")) << text;
  }
}

TEST(Sizes, AreShownToThreeDigits) {
  EXPECT_EQ(FormatSize(999), "999 B");
  EXPECT_EQ(FormatSize(999'499), "999 kB");
  EXPECT_EQ(FormatSize(999'999), "1.00 MB");
  EXPECT_EQ(FormatSize(1'493'277'696), "1.49 GB");
  EXPECT_EQ(FormatSize(~uint64_t{0}), "18.4 EB");
}

TEST(Durations, NeedAUnit) {
  EXPECT_EQ(Must(ParseDuration("30m")).count(), 1800);
  EXPECT_EQ(Must(ParseDuration("1.5 Hours")).count(), 5400);
  EXPECT_EQ(Must(ParseDuration("1d 2h30m")).count(), 95'400);
  for (const char* text : {"30", "", "m", "-5s", "1h30", "1y", "99999999w"})
    EXPECT_TRUE(IsRefused(ParseDuration(text), "is not a duration")) << text;
  EXPECT_EQ(FormatDuration(200), "3 min 20 s");
}

TEST(Names, HaveADefaultProjectAndFourKindsOfVersion) {
  EXPECT_EQ(Must(ParseName("llama")).ToString(), "default/llama");
  EXPECT_EQ(Must(ParseName("team/llama@007")).step, 7);
  EXPECT_EQ(Must(ParseName("team/llama@v1.0")).tag, "v1.0");
  EXPECT_EQ(Must(ParseName("a@latest")).version, Name::Version::kLatest);
  EXPECT_EQ(Must(ParseName("a@healthy")).version, Name::Version::kHealthy);
  EXPECT_OK(ParseName(std::string(128, 'a')));
}

TEST(Names, AreRefusedWithTheReason) {
  EXPECT_TRUE(IsRefused(ParseName(std::string(129, 'a')), "the limit is 128"));
  EXPECT_TRUE(IsRefused(ParseName("team/"), "the run is empty"));
  EXPECT_TRUE(IsRefused(ParseName("a@"), "the version is empty"));
  for (const char* text : {"../x", "a/b/c", ".a", "a b", "a@b@c"})
    EXPECT_TRUE(IsRefused(ParseName(text), "may hold only")) << text;
  for (const char* text : {"a@-1", "a@9223372036854775808"})
    EXPECT_TRUE(IsRefused(ParseName(text), "is not between")) << text;
  for (const char* tag : {"12", "latest", "healthy"})
    EXPECT_TRUE(IsRefused(CheckTag(tag), "cannot be a number")) << tag;
}

TEST(Text, ControlCharactersAndBrokenUtf8AreEscaped) {
  EXPECT_EQ(Printable("gewicht.\xc3\xa4"), "gewicht.\xc3\xa4");
  EXPECT_EQ(Printable("a\x1b[2J\n\xc2\x9b\xff"), R"(a\x1b[2J\x0a\xc2\x9b\xff)");
  for (const char* bad : {"\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"})
    EXPECT_FALSE(IsUtf8(bad));
  EXPECT_TRUE(IsUtf8("\xf0\x9f\x98\x80"));
}

TEST(Forecast, MixedPrecisionAdamWTakesFourteenBytesAParameter) {
  const Forecast forecast = Must(ForecastRun(
      {.parameters = Must(ParseCount("70B")), .keep = 5, .every = std::chrono::seconds(1000)}));
  EXPECT_EQ(forecast.checkpoint_bytes, 980'000'000'000);
  EXPECT_EQ(forecast.peak_bytes, 5'880'000'000'000);
  EXPECT_EQ(forecast.bytes_per_second, 980e6);
}

TEST(Forecast, Float32NeedsNoMasterWeights) {
  EXPECT_EQ(
      Must(ForecastRun({.parameters = 124'439'808, .dtype = v1::DTYPE_FLOAT32})).checkpoint_bytes,
      1'493'277'696);
  EXPECT_TRUE(IsRefused(ForecastRun({.parameters = 1, .optimizer = "adan"}), "choose from adamw"));
  EXPECT_TRUE(IsRefused(ForecastRun({.parameters = 1'000'000'000'000, .keep = 1'000'000'000}),
                        "would exceed"));
}

}  // namespace
}  // namespace tensorkeep
