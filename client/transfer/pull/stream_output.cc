#include "client/transfer/pull/stream_output.h"

#include <algorithm>
#include <deque>
#include <future>

#include <libdeflate.h>

#include "client/formats/io/entry_reader.h"
#include "client/formats/io/packing.h"
#include "core/base/buffer_pool.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {
namespace {

using formats::EntryReader;
using formats::Output;
using StepKind = Output::Step::Kind;

constexpr uint64_t kStreamWindowBytes = 16 * kMiB;
constexpr size_t kStepsPerWindow = 1 << 16;
constexpr size_t kWindowsAhead = 3;

// Carries out steps whose values have arrived.
class StepWriter {
 public:
  StepWriter(const Output& output, absl::FunctionRef<Status(Bytes)> write)
      : output_(output), write_(write), text_(AsBytes(output.text())) {}

  // `values` may be any part of a step's values.
  Status Do(const Output::Step& step, Bytes values) {
    std::string made;
    switch (step.kind) {
      case StepKind::kText:
        return Write(text_.Take(step.argument));
      case StepKind::kValues:
        return WriteValues(output_.values()[step.argument], values);
      case StepKind::kBeginCrc:
        open_crcs_.push_back(0);
        break;
      case StepKind::kEndCrc:
        crcs_.push_back(open_crcs_.back());
        open_crcs_.pop_back();
        break;
      case StepKind::kWriteCrc:
        AppendLittle(crcs_[step.argument], made);
        break;
      case StepKind::kPadding:
        made.assign(step.argument, AsText(text_.Take(1))[0]);
        break;
    }
    return Write(AsBytes(made));
  }

  Status Finish() const {
    if (written_ == output_.size()) return OkStatus();
    return Invalid("the manifest's file ranges promise {} bytes, but give {}", output_.size(),
                   written_);
  }

 private:
  Status WriteValues(const formats::Values& described, Bytes values) {
    if (!described.packing) return Write(values);
    std::string packed;
    for (uint64_t count = 0; !values.empty(); values = values.subspan(count)) {
      count = std::min<uint64_t>(values.size(), ChunkBytes(described.dtype()));
      packed.clear();
      formats::Pack(*described.packing, described.dtype(), values.first(count), packed);
      TK_RETURN_IF_ERROR(Write(AsBytes(packed)));
    }
    return OkStatus();
  }

  Status Write(Bytes bytes) {
    if (bytes.empty()) return OkStatus();
    for (uint32_t& crc : open_crcs_) crc = libdeflate_crc32(crc, bytes.data(), bytes.size());
    written_ += bytes.size();
    return write_(bytes);
  }

  const Output& output_;
  const absl::FunctionRef<Status(Bytes)> write_;
  ByteReader text_;
  std::vector<uint32_t> crcs_;
  std::vector<uint32_t> open_crcs_;  // The innermost last.
  uint64_t written_ = 0;
};

// Passes each step to a StepWriter for its output.
class OutputsWriter {
 public:
  OutputsWriter(std::span<const Output* const> outputs, absl::FunctionRef<Status(size_t)> begin,
                absl::FunctionRef<Status(Bytes)> write)
      : outputs_(outputs), begin_(begin), write_(write) {}

  // A null step stands for the start of the next output.
  Status Do(const Output::Step* step, Bytes values) {
    if (step != nullptr) return current_->Do(*step, values);
    TK_RETURN_IF_ERROR(Finish());
    current_ = std::make_unique<StepWriter>(*outputs_[next_], write_);
    return begin_(next_++);
  }

  Status Finish() const { return current_ ? current_->Finish() : OkStatus(); }

 private:
  const std::span<const Output* const> outputs_;
  const absl::FunctionRef<Status(size_t)> begin_;
  const absl::FunctionRef<Status(Bytes)> write_;
  std::unique_ptr<StepWriter> current_;
  size_t next_ = 0;
};

// Steps that follow one another, whose values are fetched together.
struct StepWindow {
  Status Fetch(const Source& source) {
    for (const auto& [reader, fill] : scattered)
      TK_RETURN_IF_ERROR(reader->Read(fill.from.offset, fill.into, order.value_or(kCanonicalOrder),
                                      fill.from.dtype));
    // Framing and tensors alternate in a file, but each blob is contiguous in the store, so read by
    // blob.
    std::ranges::stable_sort(fills, {}, [](const EntryFill& fill) { return fill.from.entry.blob; });
    return fills.empty() ? OkStatus() : ReadEntries(source, fills, order.value_or(kCanonicalOrder));
  }

  std::vector<std::pair<const Output::Step*, Bytes>> steps;
  PooledBuffer buffer;
  uint64_t size = 0;
  // The byte order to fetch in. Unset while the window has no values that depend on it.
  std::optional<v1::ByteOrder> order;
  std::vector<EntryFill> fills;
  std::vector<std::pair<std::shared_ptr<const EntryReader>, EntryFill>> scattered;
};

class WindowQueue {
 public:
  WindowQueue(const Source& source, OutputsWriter& writer) : source_(source), writer_(writer) {}

  // Adds a step that has no values; see OutputsWriter::Do.
  Status Add(const Output::Step* step) {
    open_.steps.emplace_back(step, Bytes());
    return open_.steps.size() < kStepsPerWindow ? OkStatus() : Launch();
  }

  Status Add(const Output::Step& step, const formats::Values& values) {
    const DtypeInfo& info = InfoOf(values.dtype());
    const bool cares = info.little_endian_only ||
                       NeedsConversion(info.dtype, v1::BYTE_ORDER_LITTLE, v1::BYTE_ORDER_BIG);
    const bool is_scattered = !values.from.box && EntryReader::IsScattered(values.from.entry);
    if (is_scattered &&
        values.from.entry.view != std::exchange(reader_view_, values.from.entry.view))
      reader_ = std::make_shared<EntryReader>(source_, values.from.entry);

    const uint64_t most = RoundDown(kStreamWindowBytes, ChunkBytes(info.dtype));
    for (uint64_t done = 0; done < values.size; done += most) {
      const uint64_t size = std::min(most, values.size - done);
      if (open_.size + size > kStreamWindowBytes ||
          (cares && open_.order.value_or(values.order) != values.order))
        TK_RETURN_IF_ERROR(Launch());
      if (open_.size == 0) open_.buffer = PooledBuffer(kStreamWindowBytes);
      if (cares) open_.order = values.order;
      EntryFill fill = {values.from, open_.buffer.bytes().subspan(open_.size, size)};
      fill.from.offset += done;
      open_.size += size;
      open_.steps.emplace_back(&step, fill.into);
      if (is_scattered) {
        open_.scattered.emplace_back(reader_, std::move(fill));
      } else {
        open_.fills.push_back(std::move(fill));
      }
    }
    return open_.steps.size() < kStepsPerWindow ? OkStatus() : Launch();
  }

  Status Drain() {
    TK_RETURN_IF_ERROR(Launch());
    while (!fetching_.empty()) TK_RETURN_IF_ERROR(WriteOldest());
    return OkStatus();
  }

 private:
  Status Launch() {
    if (open_.steps.empty()) return OkStatus();
    fetching_.push_back(
        std::async(std::launch::async,
                   [this, window = std::exchange(open_, {})]() mutable -> StatusOr<StepWindow> {
                     TK_RETURN_IF_ERROR(window.Fetch(source_));
                     return std::move(window);
                   }));
    return fetching_.size() > kWindowsAhead ? WriteOldest() : OkStatus();
  }

  Status WriteOldest() {
    std::future<StatusOr<StepWindow>> oldest = std::move(fetching_.front());
    fetching_.pop_front();
    TK_ASSIGN_OR_RETURN(const StepWindow window, oldest.get());
    for (const auto& [step, values] : window.steps) TK_RETURN_IF_ERROR(writer_.Do(step, values));
    return OkStatus();
  }

  const Source& source_;
  OutputsWriter& writer_;
  // The reader of the most recent scattered view, which consecutive steps share.
  std::shared_ptr<const EntryReader> reader_;
  const v1::View* reader_view_ = nullptr;
  StepWindow open_;
  std::deque<std::future<StatusOr<StepWindow>>> fetching_;
};

}  // namespace

Status StreamOutput(const Source& source, const Output& output,
                    absl::FunctionRef<Status(Bytes)> write) {
  const Output* const only = &output;
  return StreamOutputs(source, {&only, 1}, [](size_t) { return OkStatus(); }, write);
}

Status StreamOutputs(const Source& source, std::span<const Output* const> outputs,
                     absl::FunctionRef<Status(size_t)> begin,
                     absl::FunctionRef<Status(Bytes)> write) {
  OutputsWriter writer(outputs, begin, write);
  WindowQueue queue(source, writer);
  for (const Output* output : outputs) {
    TK_RETURN_IF_ERROR(queue.Add(nullptr));
    for (const Output::Step& step : output->steps()) {
      TK_RETURN_IF_ERROR(step.kind == StepKind::kValues
                             ? queue.Add(step, output->values()[step.argument])
                             : queue.Add(&step));
    }
  }
  TK_RETURN_IF_ERROR(queue.Drain());
  return writer.Finish();
}

}  // namespace tensorkeep
