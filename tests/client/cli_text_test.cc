#include "client/cli/progress_bar.h"
#include "client/cli/slice.h"
#include "tests/support/testing.h"

namespace tensorkeep::cli {
namespace {

TEST(Slice, IsIndexedAsInPython) {
  const Dims shape = {10, 20, 30};
  EXPECT_EQ(Must(ParseSlice("0:4,:", shape)).ToString(), "[0:4, 0:20, 0:30]");
  EXPECT_EQ(Must(ParseSlice(" [3, -2:, :-25] ", shape)).ToString(), "[3:4, 18:20, 0:5]");
  EXPECT_EQ(Must(ParseSlice("-1,", shape)).ToString(), "[9:10, 0:20, 0:30]");
  EXPECT_EQ(Must(ParseSlice("10:10", shape)).count(), 0);
}

TEST(Slice, WhatCannotBeServedAsTypedIsRefused) {
  const Dims shape = {10, 20};
  for (const char* text : {"10", "0:11", "5:4", "-11:", "9223372036854775807"})
    EXPECT_TRUE(IsRefused(ParseSlice(text, shape), "not within")) << text;
  for (const char* text : {"", "::2", "a:b", "1;2", "1.5"})
    EXPECT_TRUE(IsRefused(ParseSlice(text, shape), "neither an index")) << text;
  EXPECT_TRUE(IsRefused(ParseSlice("1,2,3", shape), "more dimensions"));
}

TEST(ProgressBar, ShowsTheRateAndTheTimeLeftAndFitsTheTerminal) {
  const Progress quarter = {500'000'000, 2'000'000'000};
  EXPECT_EQ(FormatProgress(quarter, 2, 79),
            "[=====               ]  25%  500 MB of 2.00 GB  250 MB/s  6.0 s left");
  EXPECT_EQ(FormatProgress(quarter, 2, 23), " 25%  500 MB of 2.00 GB");
}

}  // namespace
}  // namespace tensorkeep::cli
