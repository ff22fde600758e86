// Keeps what was read from a remote store on the local disk, for the next reader.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "core/base/buffer_pool.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

// Some bytes of an object, in a buffer that others may share.
struct SharedBytes {
  std::shared_ptr<const PooledBuffer> owner;
  Bytes bytes;
};

// Reads a range straight from the store. Its buffer is padded to whole blocks.
StatusOr<SharedBytes> FetchRange(ObjectStore& objects, const std::string& name, uint64_t offset,
                                 uint64_t size);

// The ranges lie in one unnamed file, as a ring in which the newest overwrite the oldest. They are
// written in the background, and not at all while the disk is too slow or too full. The cache
// checks nothing: a reader must check what it gets, and call Forget if that is wrong.
//
// Safe to use from several threads.
class ChunkCache {
 public:
  // The file is made in `folder` when it is first needed. It takes up to `capacity` bytes, and
  // leaves `spared_bytes` and half of the remaining free space alone. The references must outlive
  // the cache.
  ChunkCache(Os& os, ObjectStore& remote, Path folder, uint64_t capacity, uint64_t spared_bytes);

  // Returns the range, in consecutive pieces. What another thread is fetching is not fetched again.
  StatusOr<std::vector<SharedBytes>> Read(const std::string& name, uint64_t offset, uint64_t size);

  // Drops all that overlaps the range.
  void Forget(const std::string& name, uint64_t offset, uint64_t size);

 private:
  // An object's name, and an offset in it.
  using Key = std::pair<std::string, uint64_t>;

  // The ranges of one object never overlap.
  struct Range {
    Key key;
    uint64_t size;
    std::shared_future<Status> fetched;
    // The bytes are in memory from their fetch until they are in the file.
    std::shared_ptr<const PooledBuffer> memory;
    std::optional<uint64_t> file_offset;
  };
  using RangePtr = std::shared_ptr<Range>;

  // Returns at least the first byte of [offset, end), or no bytes if it should be tried again.
  StatusOr<SharedBytes> ReadSome(const std::string& name, uint64_t offset, uint64_t end);
  StatusOr<SharedBytes> Fetch(const RangePtr& range, std::promise<Status>& fetched);
  StatusOr<SharedBytes> ReadFetched(const RangePtr& range, uint64_t offset, uint64_t end);

  void WriteBehind(const std::stop_token& stop);
  Status OpenFile();
  // Returns the offset in the file for the range, and evicts what lies there.
  std::optional<uint64_t> MakeRoom(const RangePtr& range);

  // These need the mutex. Find returns the range that holds the byte, or else the next one.
  std::map<Key, RangePtr>::iterator Find(const std::string& name, uint64_t offset);
  void Remove(const RangePtr& range);

  Os& os_;
  ObjectStore& remote_;
  const Path folder_;
  const uint64_t spared_bytes_;

  // Only the background thread changes these, and it opens the files before it writes any range.
  uint64_t capacity_;
  std::unique_ptr<File> writing_;
  std::unique_ptr<File> reading_;
  // The ranges in the file, oldest first, with their positions. A position counts all bytes that
  // the ring has ever taken.
  std::deque<std::pair<uint64_t, RangePtr>> ring_;
  uint64_t next_position_ = 0;

  std::mutex mutex_;
  std::map<Key, RangePtr> ranges_;
  std::deque<RangePtr> unwritten_;
  uint64_t unwritten_bytes_ = 0;
  std::condition_variable_any has_work_;
  std::jthread writer_;
};

}  // namespace tensorkeep::server
