// What all the C++ tests use.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <string_view>

#include <gtest/gtest.h>

#include "core/base/status.h"
#include "core/os/os.h"

namespace tensorkeep {

testing::AssertionResult Succeeds(const Status& status);
testing::AssertionResult Fails(const Status& status, StatusCode code,
                               std::string_view message_part);

template <typename T>
testing::AssertionResult Succeeds(const StatusOr<T>& result) {
  return Succeeds(result.status());
}
template <typename T>
testing::AssertionResult Fails(const StatusOr<T>& result, StatusCode code,
                               std::string_view message_part) {
  return Fails(result.status(), code, message_part);
}
template <typename Result>
testing::AssertionResult IsRefused(const Result& result, std::string_view message_part) {
  return Fails(result, StatusCode::kInvalidArgument, message_part);
}

// The value, or an exception that fails the test. For steps that only set a test up.
template <typename T>
T Must(StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}
void Must(const Status& status);

std::string RandomBytes(uint64_t size, uint64_t seed);

// From `least` to `most`, both included.
uint64_t Between(std::mt19937_64& random, uint64_t least, uint64_t most);

// "\x01\xff" for "01 ff".
std::string FromHex(std::string_view hex);

// Each run of `width` bytes, backwards.
std::string ReverseEach(std::string bytes, size_t width);

std::string ReadWholeFile(const Path& path);
void WriteWholeFile(const Path& path, std::string_view bytes);

// In place, so that a reader never finds the file short.
void FlipBit(const Path& path, uint64_t offset);

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  Path operator/(std::string_view name) const { return path_ / name; }
  const Path& path() const { return path_; }

 private:
  const Path path_;
};

}  // namespace tensorkeep

#define ASSERT_OK(...) ASSERT_TRUE(::tensorkeep::Succeeds(__VA_ARGS__))
#define EXPECT_OK(...) EXPECT_TRUE(::tensorkeep::Succeeds(__VA_ARGS__))
