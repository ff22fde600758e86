#include "client/formats/zip/crc_check.h"

#include <algorithm>
#include <map>
#include <mutex>

#include <libdeflate.h>
#include <zlib.h>

#include "core/base/text.h"

namespace tensorkeep::formats::zip {
namespace {

// The CRC of one member, from runs of it that arrive in any order and may repeat.
class RunningCrc {
 public:
  explicit RunningCrc(const Member& member)
      : name_(member.name),
        begin_(member.offset),
        end_(member.offset + member.size),
        expected_(member.crc) {}

  uint64_t begin() const { return begin_; }
  uint64_t end() const { return end_; }

  // `bytes` are from `offset` of the archive, and may reach beyond the member.
  Status Add(uint64_t offset, Bytes bytes) {
    const uint64_t stop = std::min(end_, offset + bytes.size());
    for (uint64_t at = std::max(begin_, offset); at < stop;) {
      auto next = runs_.upper_bound(at);
      const bool follows = next != runs_.begin() && std::prev(next)->second.end >= at;
      Run& run = follows ? std::prev(next)->second : runs_[at] = {at, 0};
      const uint64_t limit = next == runs_.end() ? stop : std::min(stop, next->first);
      if (run.end < limit) {
        run.crc = libdeflate_crc32(run.crc, &bytes[run.end - offset], limit - run.end);
        run.end = limit;
      }
      if (next != runs_.end() && next->first == run.end) {
        const auto length = static_cast<z_off_t>(next->second.end - next->first);
        run = {next->second.end,
               static_cast<uint32_t>(crc32_combine(run.crc, next->second.crc, length))};
        runs_.erase(next);
      }
      at = run.end;
    }
    const auto first = runs_.find(begin_);
    if (first == runs_.end() || first->second.end < end_ || first->second.crc == expected_)
      return OkStatus();
    return Invalid("member {} does not match its CRC-32, so the file is damaged", Quoted(name_));
  }

 private:
  struct Run {
    uint64_t end;
    uint32_t crc;
  };

  std::string name_;
  uint64_t begin_;
  uint64_t end_;
  uint32_t expected_;
  std::map<uint64_t, Run> runs_;  // Keyed by start offset. No two runs touch.
};

class CheckedArchive final : public Input {
 public:
  CheckedArchive(InputPtr archive, const std::vector<Member>& members)
      : Input(archive->size()), archive_(std::move(archive)) {
    for (const Member& member : members) {
      if (!member.deflated && member.size > 0 && member.crc != 0) crcs_.emplace_back(member);
    }
    std::ranges::sort(crcs_, {}, &RunningCrc::begin);
  }

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    TK_RETURN_IF_ERROR(archive_->ReadAt(offset, into));
    const std::scoped_lock lock(mutex_);
    for (auto crc = std::ranges::upper_bound(crcs_, offset, {}, &RunningCrc::end);
         crc != crcs_.end() && crc->begin() < offset + into.size(); ++crc) {
      TK_RETURN_IF_ERROR(crc->Add(offset, into));
    }
    return OkStatus();
  }

 private:
  const InputPtr archive_;
  mutable std::mutex mutex_;
  mutable std::vector<RunningCrc> crcs_;
};

}  // namespace

InputPtr CheckCrcs(InputPtr archive, const std::vector<Member>& members) {
  return std::make_shared<CheckedArchive>(std::move(archive), members);
}

}  // namespace tensorkeep::formats::zip
