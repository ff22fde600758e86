#include "tests/support/testing.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "core/base/hash.h"

namespace tensorkeep {

testing::AssertionResult Succeeds(const Status& status) {
  return status.ok() ? testing::AssertionSuccess()
                     : testing::AssertionFailure() << status.ToString();
}

testing::AssertionResult Fails(const Status& status, StatusCode code,
                               std::string_view message_part) {
  if (status.code() == code && MessageOf(status).find(message_part) != std::string_view::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "wanted " << absl::StatusCodeToString(code) << " with \""
                                     << message_part << "\", got " << status.ToString();
}

void Must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

std::string RandomBytes(uint64_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string bytes(RoundUp(size, 8), '\0');
  for (size_t at = 0; at < bytes.size(); at += 8) StoreLittle(random(), &AsMutableBytes(bytes)[at]);
  bytes.resize(size);
  return bytes;
}

uint64_t Between(std::mt19937_64& random, uint64_t least, uint64_t most) {
  return least + random() % (most - least + 1);
}

std::string FromHex(std::string_view hex) {
  std::string digits(hex);
  std::erase(digits, ' ');
  std::string bytes;
  for (size_t at = 0; at < digits.size(); at += 2)
    bytes += static_cast<char>(std::stoi(digits.substr(at, 2), nullptr, 16));
  return bytes;
}

std::string ReverseEach(std::string bytes, size_t width) {
  for (size_t at = 0; at < bytes.size(); at += width)
    std::ranges::reverse(std::span(bytes).subspan(at, width));
  return bytes;
}

std::string ReadWholeFile(const Path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void WriteWholeFile(const Path& path, std::string_view bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
}

void FlipBit(const Path& path, uint64_t offset) {
  const std::unique_ptr<File> file = Must(Os::Real().Open(path, OpenMode::kOpenOrCreate));
  std::string byte(1, '\0');
  Must(file->ReadAt(offset, AsMutableBytes(byte)));
  byte[0] ^= 1;
  Must(file->WriteAt(offset, AsBytes(byte)));
}

TempFolder::TempFolder()
    : path_(std::filesystem::temp_directory_path() / ("tensorkeep-test-" + RandomHash().Hex())) {
  std::filesystem::create_directory(path_);
}

TempFolder::~TempFolder() { Os::Real().Remove(path_).IgnoreError(); }

}  // namespace tensorkeep
