#include "client/formats/zip/inflate.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include <zlib.h>

#include "core/base/buffer_pool.h"
#include "core/base/text.h"

namespace tensorkeep::formats::zip {
namespace {

// A point within the stream, from which inflating can go on. It takes about 40 KiB.
class Cursor {
 public:
  Cursor() : ready_(inflateInit2(&stream_, -MAX_WBITS) == Z_OK) {}
  Cursor(const Cursor& other)
      // zlib only reads the stream that it copies.
      : ready_(inflateCopy(&stream_, const_cast<z_stream*>(&other.stream_)) == Z_OK) {}
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor() { inflateEnd(&stream_); }

  uint64_t position() const { return stream_.total_out; }

  // Inflates into `into`. Returns the number of bytes filled, which is short only at the end of the
  // stream.
  StatusOr<uint64_t> Take(const Input& deflated, MutableBytes into) {
    if (!ready_) return Error(StatusCode::kInternal, "there is no memory to inflate it");
    const PooledBuffer buffer(128 * kKiB);
    stream_.next_out = reinterpret_cast<Bytef*>(into.data());
    stream_.avail_out = into.size();
    for (int result = Z_OK; result != Z_STREAM_END && stream_.avail_out > 0;) {
      const MutableBytes in = buffer.bytes().first(std::min(
          {buffer.bytes().size(), into.size() + kKiB, deflated.size() - stream_.total_in}));
      TK_RETURN_IF_ERROR(deflated.ReadAt(stream_.total_in, in));
      stream_.next_in = reinterpret_cast<Bytef*>(in.data());
      stream_.avail_in = in.size();
      result = inflate(&stream_, Z_NO_FLUSH);
      if (result != Z_OK && result != Z_STREAM_END) {
        return Invalid("its deflated bytes are damaged ({})",
                       stream_.msg != nullptr ? stream_.msg : "they end too soon");
      }
    }
    return into.size() - stream_.avail_out;
  }

 private:
  z_stream stream_{};
  const bool ready_;
};

class InflatedInput final : public Input {
 public:
  InflatedInput(InputPtr deflated, uint64_t size, std::string name)
      : Input(size),
        deflated_(std::move(deflated)),
        name_(std::move(name)),
        mark_interval_(RoundUp(std::max(32 * kMiB, size / 256), kMiB)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    std::unique_ptr<Cursor> cursor = TakeCursor(offset);
    const Status status = Read(*cursor, offset, into);
    if (!status.ok()) return Annotate(status, "member " + Quoted(name_));
    // Near the start, inflating again is cheaper than keeping a cursor for each of many members.
    if (cursor->position() >= 256 * kKiB && cursor->position() < size()) {
      const std::scoped_lock lock(mutex_);
      if (idle_.size() == kMostIdleCursors) idle_.erase(std::prev(idle_.end()));
      const uint64_t position = cursor->position();
      idle_.emplace(position, std::move(cursor));
    }
    return OkStatus();
  }

 private:
  using Cursors = std::map<uint64_t, std::unique_ptr<Cursor>, std::greater<>>;
  static constexpr size_t kMostIdleCursors = 64;

  // Returns the nearest cursor at or before `offset`.
  std::unique_ptr<Cursor> TakeCursor(uint64_t offset) const {
    const std::scoped_lock lock(mutex_);
    const auto mark = marks_.lower_bound(offset);
    const auto idle = idle_.lower_bound(offset);
    if (idle != idle_.end() && (mark == marks_.end() || idle->first >= mark->first))
      return std::move(idle_.extract(idle).mapped());
    return mark == marks_.end() ? std::make_unique<Cursor>()
                                : std::make_unique<Cursor>(*mark->second);
  }

  Status Read(Cursor& cursor, uint64_t offset, MutableBytes into) const {
    const PooledBuffer passed(cursor.position() < offset ? kMiB : 0);
    for (const uint64_t end = offset + into.size(); cursor.position() < end;) {
      const uint64_t at = cursor.position();
      const uint64_t count = std::min(at < offset ? offset : end, RoundUp(at + 1, kMiB)) - at;
      const MutableBytes part =
          at < offset ? passed.bytes().first(count) : into.subspan(at - offset, count);
      TK_ASSIGN_OR_RETURN(const uint64_t taken, cursor.Take(*deflated_, part));
      if (taken < count)
        return Invalid("it inflates to {} bytes, not the {} that it declares", at + taken, size());
      if (cursor.position() % mark_interval_ == 0) {
        const std::scoped_lock lock(mutex_);
        marks_.emplace(cursor.position(), std::make_unique<Cursor>(cursor));
      }
    }
    if (cursor.position() < size()) return OkStatus();
    std::array<std::byte, 1> more{};
    TK_ASSIGN_OR_RETURN(const uint64_t surplus, cursor.Take(*deflated_, more));
    return surplus == 0 ? OkStatus() : Invalid("it inflates past its declared size of {}", size());
  }

  const InputPtr deflated_;
  const std::string name_;
  const uint64_t mark_interval_;

  mutable std::mutex mutex_;
  // Both are keyed by position. Marks are saved at even intervals, and are copied for use. Idle
  // cursors stand where a read ended, and are removed for use.
  mutable Cursors marks_;
  mutable Cursors idle_;
};

}  // namespace

InputPtr Inflate(InputPtr deflated, uint64_t size, std::string name) {
  return std::make_shared<InflatedInput>(std::move(deflated), size, std::move(name));
}

}  // namespace tensorkeep::formats::zip
