#include "client/transfer/stream_pieces.h"

#include <deque>
#include <future>

#include "core/buffer_pool.h"
#include "core/dtype.h"

namespace tensorkeep {
namespace {

constexpr uint64_t kStreamWindowBytes = 16 * kMiB;
constexpr size_t kWindowsAhead = 3;

class WindowQueue {
 public:
  WindowQueue(const Source& source, absl::FunctionRef<Status(Bytes)> write)
      : source_(source), write_(write) {}

  Status Add(const formats::OutputPiece& piece) {
    if (!piece.literal.empty()) {
      TK_RETURN_IF_ERROR(Drain());
      TK_RETURN_IF_ERROR(write_(AsBytes(piece.literal)));
    }
    if (piece.size == 0) return OkStatus();
    const v1::Dtype dtype =
        piece.from.dtype == v1::DTYPE_UNSPECIFIED ? piece.from.entry.dtype : piece.from.dtype;
    const uint64_t step = RoundDown(kStreamWindowBytes, ChunkBytes(dtype));
    for (uint64_t done = 0; done < piece.size; done += step) {
      const uint64_t size = std::min(step, piece.size - done);
      if (open_.size + size > kStreamWindowBytes || open_.order != piece.order)
        TK_RETURN_IF_ERROR(Launch());
      if (open_.fills.empty())
        open_ = {.buffer = PooledBuffer(kStreamWindowBytes), .order = piece.order};
      open_.fills.push_back({piece.from, open_.buffer.bytes().subspan(open_.size, size)});
      open_.fills.back().from.offset += done;
      open_.size += size;
    }
    return OkStatus();
  }

  Status Drain() {
    TK_RETURN_IF_ERROR(Launch());
    while (!fetching_.empty()) TK_RETURN_IF_ERROR(WriteOldest());
    return OkStatus();
  }

 private:
  struct Window {
    PooledBuffer buffer;
    v1::ByteOrder order = v1::BYTE_ORDER_UNSPECIFIED;
    std::vector<EntryFill> fills;
    uint64_t size = 0;
  };

  Status Launch() {
    if (open_.fills.empty()) return OkStatus();
    fetching_.push_back(
        std::async(std::launch::async,
                   [this, window = std::exchange(open_, {})]() mutable -> StatusOr<Window> {
                     TK_RETURN_IF_ERROR(ReadEntries(source_, window.fills, window.order));
                     return std::move(window);
                   }));
    return fetching_.size() > kWindowsAhead ? WriteOldest() : OkStatus();
  }

  Status WriteOldest() {
    std::future<StatusOr<Window>> oldest = std::move(fetching_.front());
    fetching_.pop_front();
    TK_ASSIGN_OR_RETURN(const Window window, oldest.get());
    return write_(window.buffer.bytes().first(window.size));
  }

  const Source& source_;
  const absl::FunctionRef<Status(Bytes)> write_;
  Window open_;
  std::deque<std::future<StatusOr<Window>>> fetching_;
};

}  // namespace

Status StreamPieces(const Source& source, std::span<const formats::OutputPiece> pieces,
                    absl::FunctionRef<Status(Bytes)> write) {
  WindowQueue queue(source, write);
  for (const formats::OutputPiece& piece : pieces) TK_RETURN_IF_ERROR(queue.Add(piece));
  return queue.Drain();
}

}  // namespace tensorkeep
