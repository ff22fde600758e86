// Taking one field after another from an Input, in bounded memory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "client/formats/io/input.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats {

// A buffered reader. It keeps its first error, after which reads return zeros or empty strings. Not
// thread-safe.
class Reader {
 public:
  // `what` completes the error "the file ends within ...". `input` and `what` must outlive the
  // reader.
  Reader(const Input& input, std::string_view what, uint64_t position = 0)
      : input_(input), what_(what), position_(position) {}

  uint64_t position() const { return position_; }
  uint64_t remaining() const { return SaturatingSub(input_.size(), position_); }
  bool ok() const { return status_.ok(); }
  const Status& status() const { return status_; }
  void Fail(const Status& status) { status_.Update(status); }

  void Seek(uint64_t position) { position_ = position; }
  void Skip(uint64_t size) { position_ += Has(size) ? size : 0; }

  uint8_t Byte() {
    const uint64_t index = position_ - buffer_start_;
    if (index >= buffer_.size() || !ok()) return static_cast<uint8_t>(Number(1));
    ++position_;
    return static_cast<uint8_t>(buffer_[index]);
  }

  // Reads an unsigned number of `width` bytes, at most 8.
  uint64_t Number(size_t width, v1::ByteOrder order = v1::BYTE_ORDER_LITTLE);
  // Reads `size` bytes. The caller must limit `size`, since that much memory is allocated.
  std::string Text(uint64_t size);
  void Read(MutableBytes into);

 private:
  bool Has(uint64_t size);

  const Input& input_;
  const std::string_view what_;
  uint64_t position_;
  Status status_;
  std::string buffer_;
  uint64_t buffer_start_ = 0;
};

// The counterpart of Reader::Number.
void AppendNumber(uint64_t number, size_t width, v1::ByteOrder order, std::string& to);

}  // namespace tensorkeep::formats
