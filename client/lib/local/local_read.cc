#include "client/lib/local/local_read.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <tuple>

#include "core/base/limits.h"
#include "core/base/stop.h"
#include "core/format/chunk_decoder.h"
#include "core/format/objects.h"
#include "core/os/range_reader.h"
#include "core/wire/features.h"

namespace tensorkeep {

namespace {

// Reads extents into the targets of their slices. No extent can make it write outside a target.
class ExtentReader {
 public:
  explicit ExtentReader(Path folder) : folder_(std::move(folder)) {}

  // Whether a segment could not be opened, as when the store belongs to another user.
  bool is_locked_out() const { return is_locked_out_; }

  // Returns how many bytes of `target` it has filled and checked: all of the extent's, or none.
  uint64_t Read(const v1::Extent& extent, MutableBytes target) {
    const auto& runs = extent.runs();
    if (runs.size() % 3 != 0 || extent.size() > kMaxChunkBytes) return 0;
    uint64_t bytes = 0;
    for (int i = 0; i < runs.size(); i += 3) {
      if (!FitsWithin(runs[i], runs[i + 1], extent.size()) ||
          !FitsWithin(runs[i + 2], runs[i + 1], target.size()))
        return 0;
      bytes += runs[i + 1];
    }
    if (runs.size() == 3 && bytes == extent.size())
      return ReadChunk(extent, target.subspan(runs[2], bytes)) ? bytes : 0;

    // A chunk can only be checked whole.
    if (scratch_.bytes().empty()) scratch_ = PooledBuffer(kMaxChunkBytes);
    const MutableBytes chunk = scratch_.bytes().first(extent.size());
    if (in_scratch_ != extent.checksum()) {
      in_scratch_.reset();
      if (!ReadChunk(extent, chunk)) return 0;
      in_scratch_ = extent.checksum();
    }
    for (int i = 0; i < runs.size(); i += 3)
      CopyBytes(chunk.subspan(runs[i], runs[i + 1]), target.subspan(runs[i + 2]));
    return bytes;
  }

 private:
  struct OpenFile {
    std::optional<RangeReader> reader;
    std::string id;
  };

  bool OpenSegment(const std::string& id, OpenFile& file) {
    if (file.reader && file.id == id) return true;
    const std::optional<Hash> segment = Hash::Decode(id);
    if (!segment || is_locked_out_) return false;
    file.reader.reset();
    auto opened = RangeReader::Open(Os::Real(), folder_ / ObjectName(*segment, kSegmentKind));
    file.id = id;
    is_locked_out_ = !opened.ok();
    if (opened.ok()) file.reader = *std::move(opened);
    return !is_locked_out_;
  }

  // For a delta, `into` must hold its base.
  bool Decode(const v1::Extent& extent, OpenFile& file, MutableBytes into) {
    const std::optional<Hash> checksum = Hash::Decode(extent.checksum());
    // A codec that is newer than this client is left to the server.
    if (!checksum || extent.size() != into.size() || extent.stored_size() > extent.size() ||
        extent.codec() > static_cast<uint32_t>(Codec::kDelta) ||
        !OpenSegment(extent.segment(), file)) {
      return false;
    }
    const ChunkEntry chunk = {.checksum = *checksum,
                              .size = extent.size(),
                              .stored_size = extent.stored_size(),
                              .codec = static_cast<Codec>(extent.codec())};
    uint64_t offset = extent.offset();
    const CacheUse cache_use = extent.bypass_cache() ? CacheUse::kBypass : CacheUse::kFill;
    const auto read_stored = [&](MutableBytes next) {
      return file.reader->ReadAt(std::exchange(offset, offset + next.size()), next, cache_use);
    };
    const ChunkSource source = extent.bypass_cache() ? ChunkSource::kDevice : ChunkSource::kMemory;
    return decoder_.Read(chunk, source, read_stored, into).value_or(false);
  }

  bool ReadChunk(const v1::Extent& extent, MutableBytes into) {
    if ((!extent.has_base() || Decode(extent.base(), base_file_, into)) &&
        Decode(extent, file_, into)) {
      return true;
    }
    // Damaged bytes are never left in the caller's memory.
    std::ranges::fill(into, std::byte{0});
    return false;
  }

  const Path folder_;
  // Only these two segments stay open, so that a load needs few descriptors.
  OpenFile file_;
  OpenFile base_file_;
  bool is_locked_out_ = false;
  ChunkDecoder decoder_;
  PooledBuffer scratch_;
  // The checksum of the chunk in `scratch_`, of which the next extent may want another part.
  std::optional<std::string> in_scratch_;
};

// In the order of the files, so that reads are sequential and no chunk is read twice.
std::vector<const v1::Extent*> SortedExtents(std::span<const v1::LocateResponse> pages) {
  std::vector<const v1::Extent*> extents;
  for (const v1::LocateResponse& page : pages) {
    for (const v1::Extent& extent : page.extents()) extents.push_back(&extent);
  }
  std::ranges::sort(extents, {}, [](const v1::Extent* extent) {
    return std::tuple<std::string_view, uint32_t>(extent->segment(), extent->offset());
  });
  return extents;
}

}  // namespace

StatusOr<std::vector<bool>> ReadLocally(Connection& connection, const v1::LocateRequest& request,
                                        std::span<const MutableBytes> targets,
                                        ProgressMeter::Task& progress,
                                        const std::stop_token& stop) {
  std::vector<bool> done(targets.size());
  const auto pages = connection.AskEach<v1::LocateResponse>(request, stop);
  if (absl::IsUnavailable(pages.status()) || absl::IsCancelled(pages.status()))
    return pages.status();
  if (!pages.ok() || pages->empty()) {
    connection.SuspendShortcut(kLocalReadsFeature);
    return done;
  }

  // A slice that will be fetched again is not worth reading further.
  std::vector<bool> failed(targets.size());
  for (const v1::LocateResponse& page : *pages) {
    for (const uint32_t slice : page.declined()) {
      if (slice < failed.size()) failed[slice] = true;
    }
  }
  ExtentReader reader(pages->front().folder());
  std::vector<uint64_t> filled(targets.size());
  for (const v1::Extent* extent : SortedExtents(*pages)) {
    TK_RETURN_IF_ERROR(CheckStop(stop));
    const uint32_t slice = extent->slice();
    if (slice >= targets.size() || failed[slice]) continue;
    const uint64_t bytes = reader.Read(*extent, targets[slice]);
    failed[slice] = bytes == 0;
    filled[slice] += bytes;
    progress.Add(bytes);
  }
  if (reader.is_locked_out()) connection.SuspendShortcut(kLocalReadsFeature);
  for (size_t i = 0; i < targets.size(); ++i)
    done[i] = !failed[i] && filled[i] == targets[i].size();
  return done;
}

}  // namespace tensorkeep
