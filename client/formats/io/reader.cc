#include "client/formats/io/reader.h"

#include <algorithm>
#include <array>

#include "core/base/text.h"

namespace tensorkeep::formats {

bool Reader::Has(uint64_t size) {
  if (ok() && size > remaining()) {
    Fail(Invalid("the file is cut short: it ends after {}, within {}",
                 Counted(input_.size(), "byte"), what_));
  }
  return ok();
}

uint64_t Reader::Number(size_t width, v1::ByteOrder order) {
  std::array<std::byte, sizeof(uint64_t)> bytes{};
  const MutableBytes field = std::span(bytes).first(width);
  Read(field);
  if (order == v1::BYTE_ORDER_BIG) std::ranges::reverse(field);
  return ok() ? LoadLittle<uint64_t>(bytes.data()) : 0;
}

std::string Reader::Text(uint64_t size) {
  std::string text(Has(size) ? size : 0, '\0');
  Read(AsMutableBytes(text));
  return ok() ? text : "";
}

void Reader::Read(MutableBytes into) {
  constexpr uint64_t kLeastBufferBytes = 4 * kKiB;
  constexpr uint64_t kMostBufferBytes = 256 * kKiB;
  while (!into.empty() && Has(into.size())) {
    const uint64_t index = position_ - buffer_start_;
    if (index < buffer_.size()) {
      const uint64_t count = std::min<uint64_t>(into.size(), buffer_.size() - index);
      CopyBytes(AsBytes(buffer_).subspan(index, count), into);
      position_ += count;
      into = into.subspan(count);
      continue;
    }
    // The buffer grows only while reads are sequential, so that a seek wastes little read-ahead.
    const uint64_t wanted = index == buffer_.size() ? 2 * buffer_.size() : into.size();
    buffer_.resize(std::min(remaining(), std::clamp(wanted, kLeastBufferBytes, kMostBufferBytes)));
    buffer_start_ = position_;
    Fail(input_.ReadAt(position_, AsMutableBytes(buffer_)));
  }
}

void AppendNumber(uint64_t number, size_t width, v1::ByteOrder order, std::string& to) {
  for (size_t i = 0; i < width; ++i)
    to += static_cast<char>(number >> (8 * (order == v1::BYTE_ORDER_BIG ? width - 1 - i : i)));
}

}  // namespace tensorkeep::formats
