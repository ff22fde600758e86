#include "server/objects/chunk_cache.h"

#include "core/base/hash.h"

namespace tensorkeep::server {

namespace {

constexpr uint64_t kMostUnwrittenBytes = 128 * kMiB;
// Each range takes at least this much of the ring, which bounds the memory that their list takes.
constexpr uint64_t kLeastRangeBytes = 64 * kKiB;

uint64_t RoomFor(uint64_t size) { return std::max(RoundUp(size, kBlockBytes), kLeastRangeBytes); }

}  // namespace

StatusOr<SharedBytes> FetchRange(ObjectStore& objects, const std::string& name, uint64_t offset,
                                 uint64_t size) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<ObjectReader> object, objects.Open(name));
  auto buffer = std::make_shared<const PooledBuffer>(RoundUp(size, kBlockBytes));
  const MutableBytes bytes = buffer->bytes().first(size);
  TK_RETURN_IF_ERROR(object->ReadAt(offset, bytes));
  return SharedBytes{std::move(buffer), bytes};
}

ChunkCache::ChunkCache(Os& os, ObjectStore& remote, Path folder, uint64_t capacity,
                       uint64_t spared_bytes)
    : os_(os),
      remote_(remote),
      folder_(std::move(folder)),
      spared_bytes_(spared_bytes),
      capacity_(capacity),
      writer_([this](const std::stop_token& stop) { WriteBehind(stop); }) {}

StatusOr<std::vector<SharedBytes>> ChunkCache::Read(const std::string& name, uint64_t offset,
                                                    uint64_t size) {
  std::vector<SharedBytes> pieces;
  for (const uint64_t end = offset + size; offset < end;) {
    TK_ASSIGN_OR_RETURN(SharedBytes piece, ReadSome(name, offset, end));
    offset += piece.bytes.size();
    if (!piece.bytes.empty()) pieces.push_back(std::move(piece));
  }
  return pieces;
}

StatusOr<SharedBytes> ChunkCache::ReadSome(const std::string& name, uint64_t offset, uint64_t end) {
  std::unique_lock lock(mutex_);
  if (const auto found = Find(name, offset); found != ranges_.end() && found->first.first == name) {
    const RangePtr range = found->second;
    if (range->key.second <= offset) {
      lock.unlock();
      return ReadFetched(range, offset, std::min(end, range->key.second + range->size));
    }
    end = std::min(end, range->key.second);
  }
  std::promise<Status> fetched;
  const auto range =
      std::make_shared<Range>(Key(name, offset), end - offset, fetched.get_future().share());
  ranges_.emplace(range->key, range);
  lock.unlock();
  return Fetch(range, fetched);
}

StatusOr<SharedBytes> ChunkCache::Fetch(const RangePtr& range, std::promise<Status>& fetched) {
  StatusOr<SharedBytes> piece =
      FetchRange(remote_, range->key.first, range->key.second, range->size);
  const std::scoped_lock lock(mutex_);
  if (piece.ok()) range->memory = piece->owner;
  if (piece.ok() && unwritten_bytes_ < kMostUnwrittenBytes) {
    unwritten_bytes_ += RoomFor(range->size);
    unwritten_.push_back(range);
    has_work_.notify_one();
  } else {
    // The threads that are waiting for the range still get its bytes.
    Remove(range);
  }
  fetched.set_value(piece.status());
  return piece;
}

StatusOr<SharedBytes> ChunkCache::ReadFetched(const RangePtr& range, uint64_t offset,
                                              uint64_t end) {
  // Any other error may concern a part of the range that this reader does not want.
  const Status& fetched = range->fetched.get();
  if (absl::IsUnavailable(fetched)) return fetched;
  const uint64_t skipped = offset - range->key.second;
  std::unique_lock lock(mutex_);
  if (range->memory)
    return SharedBytes{range->memory, range->memory->bytes().subspan(skipped, end - offset)};
  const std::optional<uint64_t> file_offset = range->file_offset;
  if (!file_offset) return SharedBytes();
  lock.unlock();

  const auto buffer = std::make_shared<const PooledBuffer>(end - offset);
  const bool is_read = reading_->ReadAt(*file_offset + skipped, buffer->bytes()).ok();
  lock.lock();
  // The ring may have come round meanwhile.
  if (is_read && range->file_offset) return SharedBytes{buffer, buffer->bytes()};
  Remove(range);
  return SharedBytes();
}

void ChunkCache::Forget(const std::string& name, uint64_t offset, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  ranges_.erase(Find(name, offset), ranges_.lower_bound({name, offset + size}));
}

std::map<ChunkCache::Key, ChunkCache::RangePtr>::iterator ChunkCache::Find(const std::string& name,
                                                                           uint64_t offset) {
  const auto next = ranges_.upper_bound({name, offset});
  if (next == ranges_.begin()) return next;
  const Range& before = *std::prev(next)->second;
  return before.key.first == name && offset < before.key.second + before.size ? std::prev(next)
                                                                              : next;
}

void ChunkCache::Remove(const RangePtr& range) {
  range->file_offset.reset();
  const auto found = ranges_.find(range->key);
  if (found != ranges_.end() && found->second == range) ranges_.erase(found);
}

void ChunkCache::WriteBehind(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_work_.wait(lock, stop, [&] { return !unwritten_.empty(); }) &&
         !stop.stop_requested()) {
    const RangePtr range = unwritten_.front();
    const std::shared_ptr<const PooledBuffer> memory = range->memory;
    lock.unlock();
    const std::optional<uint64_t> offset = OpenFile().ok() ? MakeRoom(range) : std::nullopt;
    const bool is_written = offset && writing_->WriteAt(*offset, memory->bytes()).ok();
    lock.lock();
    range->memory.reset();
    range->file_offset = offset;
    if (!is_written) Remove(range);
    unwritten_bytes_ -= RoomFor(range->size);
    unwritten_.pop_front();
  }
}

// Writes bypass the page cache, since most ranges are never read again.
Status ChunkCache::OpenFile() {
  if (reading_) return OkStatus();
  TK_ASSIGN_OR_RETURN(const DiskSpace space, os_.Space(folder_));
  const Path path = folder_ / ("tensorkeep-cache-" + RandomHash().Hex());
  TK_ASSIGN_OR_RETURN(writing_, os_.Open(path, OpenMode::kCreateDirect));
  StatusOr<std::unique_ptr<File>> reading = os_.Open(path, OpenMode::kRead);
  TK_RETURN_IF_ERROR(os_.Remove(path));
  TK_ASSIGN_OR_RETURN(reading_, std::move(reading));
  capacity_ = RoundDown(std::min(capacity_, SaturatingSub(space.free_bytes, spared_bytes_) / 2),
                        kBlockBytes);
  return OkStatus();
}

std::optional<uint64_t> ChunkCache::MakeRoom(const RangePtr& range) {
  const uint64_t room = RoomFor(range->size);
  if (room > capacity_) return std::nullopt;
  const bool wraps = next_position_ % capacity_ + room > capacity_;
  const uint64_t position = wraps ? RoundUp(next_position_, capacity_) : next_position_;
  next_position_ = position + room;
  const std::scoped_lock lock(mutex_);
  for (; !ring_.empty() && ring_.front().first + capacity_ < next_position_; ring_.pop_front())
    Remove(ring_.front().second);
  ring_.emplace_back(position, range);
  return position % capacity_;
}

}  // namespace tensorkeep::server
