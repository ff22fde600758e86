// A file that is yet to be written, as a list of steps. The whole file is laid out before any of it
// is written, so that a refusal comes before the first byte.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/manifest/view.h"

namespace tensorkeep::formats {

// `size` bytes of a blob or a view. Points into the manifest of its source.
struct Values {
  EntrySelection from;
  uint64_t size = 0;
  v1::ByteOrder order = v1::BYTE_ORDER_LITTLE;
  std::optional<v1::Packing> packing;

  v1::Dtype dtype() const {
    return from.dtype == v1::DTYPE_UNSPECIFIED ? from.entry.dtype : from.dtype;
  }
};

class Output {
 public:
  struct Step {
    // The meaning of `argument` depends on the kind. kText: how many of the next bytes of `text()`
    // to write. kValues: an index into `values()`. kWriteCrc: the CRC's number, from 0. kPadding:
    // how often to write the next byte of `text()`. kBeginCrc and kEndCrc ignore it.
    enum class Kind : uint8_t { kText, kValues, kBeginCrc, kEndCrc, kWriteCrc, kPadding };

    Kind kind;
    uint64_t argument;
  };

  void Add(std::string_view text) {
    text_ += text;
    AddStep(Step::Kind::kText, text.size(), text.size());
  }

  // Adds `size` copies of `byte` without storing them. A pushed file chooses its alignment, so the
  // padding may add up to more than fits in memory.
  void AddPadding(uint64_t size, char byte) {
    if (size == 0) return;
    text_ += byte;
    AddStep(Step::Kind::kPadding, size, size);
  }

  void Add(Values values) {
    if (values.size == 0) return;
    AddStep(Step::Kind::kValues, values_.size(),
            values.packing ? values.packing->size() : values.size);
    values_.push_back(std::move(values));
  }

  // Adds all of another output, such as an archive within this one.
  void Add(const Output& inner) {
    for (Step step : inner.steps_) {
      if (step.kind == Step::Kind::kValues) step.argument += values_.size();
      if (step.kind == Step::Kind::kWriteCrc) step.argument += crc_count_;
      steps_.push_back(step);
    }
    text_ += inner.text_;
    values_.insert(values_.end(), inner.values_.begin(), inner.values_.end());
    size_ += inner.size_;
    crc_count_ += inner.crc_count_;
  }

  // BeginCrc and EndCrc enclose the bytes of a CRC-32, and may nest. EndCrc returns the CRC's
  // number, with which AddCrc can write it, little-endian, at any later point.
  void BeginCrc() { AddStep(Step::Kind::kBeginCrc, 0, 0); }
  uint64_t EndCrc() {
    AddStep(Step::Kind::kEndCrc, 0, 0);
    return crc_count_++;
  }
  void AddCrc(uint64_t number) { AddStep(Step::Kind::kWriteCrc, number, sizeof(uint32_t)); }

  // Returns how many bytes one of this output's steps writes.
  uint64_t SizeOf(const Step& step) const {
    if (step.kind == Step::Kind::kWriteCrc) return sizeof(uint32_t);
    if (step.kind != Step::Kind::kValues) return step.argument;
    const Values& values = values_[step.argument];
    return values.packing ? values.packing->size() : values.size;
  }

  uint64_t size() const { return size_; }
  const std::vector<Step>& steps() const { return steps_; }
  std::string_view text() const { return text_; }
  const std::vector<Values>& values() const { return values_; }

 private:
  void AddStep(Step::Kind kind, uint64_t argument, uint64_t bytes) {
    steps_.push_back({kind, argument});
    size_ += bytes;
  }

  std::vector<Step> steps_;
  std::string text_;
  std::vector<Values> values_;
  uint64_t size_ = 0;
  uint64_t crc_count_ = 0;
};

}  // namespace tensorkeep::formats
