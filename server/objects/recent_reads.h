// Tells a first read of some stored bytes from a repeated one.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tensorkeep::server {

// A table of fixed size, in which a new entry may displace an older one. Safe to use from several
// threads.
class RecentReads {
 public:
  // Records a read, and returns whether one began at the same place in the last ten minutes or so.
  bool Note(std::string_view object, uint64_t offset, int64_t now_unix_ms);

 private:
  // One for each chunk of about 250 GB. Each holds part of a hash, and the minute of the read.
  std::vector<std::atomic<uint64_t>> entries_ = std::vector<std::atomic<uint64_t>>(1 << 18);
};

}  // namespace tensorkeep::server
