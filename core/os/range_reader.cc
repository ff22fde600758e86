#include "core/os/range_reader.h"

#include <algorithm>

namespace tensorkeep {

namespace {

// Below this size, a system call costs more than a second copy.
constexpr uint64_t kSmallRangeBytes = 8 * kKiB;
// The most that is fetched at once: what stays in the CPU's cache, and what keeps a disk busy.
constexpr uint64_t kMostCachedBytes = 256 * kKiB;
constexpr uint64_t kMostDirectBytes = 2 * kMiB;

}  // namespace

StatusOr<RangeReader> RangeReader::Open(Os& os, const Path& path) {
  TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file, os.Open(path, OpenMode::kRead));
  TK_ASSIGN_OR_RETURN(const FileInfo info, file->Stat());
  return RangeReader(os, path, std::move(file), info.size);
}

Status RangeReader::ReadAt(uint64_t offset, MutableBytes into, CacheUse use) {
  while (!into.empty()) {
    if (offset < buffer_start_ || offset >= buffer_end_) {
      // A file's last block is seldom whole, so it is never fetched.
      if (offset >= RoundDown(size_, kBlockBytes)) break;
      File* const direct = use == CacheUse::kBypass ? DirectFile(offset) : nullptr;
      if (direct == nullptr && into.size() >= kSmallRangeBytes) break;
      const bool fetched = direct != nullptr
                               ? Fetch(*direct, offset, into.size(), kMostDirectBytes)
                               : Fetch(*cached_, offset, into.size(), kMostCachedBytes);
      // The failure may lie in a block that the caller did not ask for.
      if (!fetched) break;
    }
    const uint64_t count = std::min<uint64_t>(into.size(), buffer_end_ - offset);
    CopyBytes(buffer_.bytes().subspan(offset - buffer_start_, count), into);
    offset += count;
    into = into.subspan(count);
  }
  return into.empty() ? OkStatus() : cached_->ReadAt(offset, into);
}

File* RangeReader::DirectFile(uint64_t offset) {
  if (!direct_) {
    direct_ = cached_->IsCached(offset) ? nullptr
                                        : os_->Open(path_, OpenMode::kReadDirect).value_or(nullptr);
  }
  return direct_->get();
}

bool RangeReader::Fetch(File& file, uint64_t offset, uint64_t size, uint64_t most_bytes) {
  // As the kernel does, read further ahead the longer the reads have been sequential.
  const uint64_t ahead = offset == buffer_end_ ? 2 * (buffer_end_ - buffer_start_) : 0;
  const uint64_t start = RoundDown(offset, kBlockBytes);
  const uint64_t needed = RoundUp(offset + size, kBlockBytes) - start;
  const uint64_t count =
      std::min({std::max(needed, ahead), most_bytes, RoundDown(size_, kBlockBytes) - start});
  if (buffer_.bytes().size() < count) buffer_ = PooledBuffer(count);
  const bool is_read = file.ReadAt(start, buffer_.bytes().first(count)).ok();
  buffer_start_ = start;
  buffer_end_ = is_read ? start + count : start;
  return is_read;
}

}  // namespace tensorkeep
