#include "client/lib/load/differences.h"

#include <algorithm>
#include <numeric>

#include "client/lib/load/fetch.h"
#include "core/base/hash.h"
#include "core/base/limits.h"
#include "core/base/parallel.h"
#include "core/format/delta.h"
#include "core/manifest/name.h"
#include "core/tensor/byte_order.h"
#include "core/tensor/dtype.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep {

namespace {

// Returns a copy of the range's bytes in `scratch`, little-endian.
MutableBytes CanonicalCopy(const HeldRange& range, v1::ByteOrder order, MutableBytes scratch) {
  const MutableBytes copy = scratch.first(range.held.size());
  CopyBytes(range.held, copy);
  ConvertOrder(range.from.dtype, order, kCanonicalOrder, copy);
  return copy;
}

// Makes one call, whose response has a difference for each range.
StatusOr<v1::ReadDifferencesResponse> AskForDifferences(const DifferenceFetcher& fetcher,
                                                        std::span<const HeldRange> ranges,
                                                        const std::string& base_id) {
  v1::ReadDifferencesRequest request;
  request.set_checkpoint_id(fetcher.checkpoint.checkpoint().id());
  request.set_base_id(base_id);
  const PooledBuffer scratch(kMaxChunkBytes);
  for (const HeldRange& range : ranges) {
    v1::Slice& slice = *request.add_slices();
    SetSlice(range.from, range.held.size(), slice);
    slice.set_blob(StoredIndexOf(fetcher.checkpoint, slice.blob()));
    const bool converts = NeedsConversion(range.from.dtype, fetcher.order, kCanonicalOrder);
    *request.mutable_checksums() +=
        HashOf(converts ? CanonicalCopy(range, fetcher.order, scratch.bytes()) : range.held)
            .Encode();
  }
  v1::ReadDifferencesResponse response;
  const Status status = fetcher.connection.Call(
      *v1::ReadDifferencesRequest::descriptor(), {.bulk = true, .stop = fetcher.stop},
      [&](wire::Stream& stream) -> Status {
        TK_RETURN_IF_ERROR(stream.Send(request));
        return Connection::ReceiveMerged(stream, response);
      });
  // An older server leaves every range to Read.
  while (absl::IsUnimplemented(status) && response.differences_size() < request.slices_size())
    response.add_differences();
  if (!absl::IsUnimplemented(status)) TK_RETURN_IF_ERROR(status);
  if (std::cmp_equal(response.differences_size(), ranges.size())) return response;
  return Error(StatusCode::kInternal, "the server left out some differences");
}

Status FetchChanges(const DifferenceFetcher& fetcher, std::span<const HeldRange> ranges,
                    const std::string& base_id, std::span<std::optional<Update::Change>> changes) {
  TK_ASSIGN_OR_RETURN(auto response, AskForDifferences(fetcher, ranges, base_id));
  const PooledBuffer scratch(kMaxChunkBytes);
  DeltaDecoder decoder;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const HeldRange& range = ranges[i];
    v1::Difference& difference = *response.mutable_differences(static_cast<int>(i));
    if (difference.kind() == v1::Difference::KIND_NONE) continue;
    Update::Change change = {range.target, range.offset, range.held.size(), range.from.dtype};
    if (difference.kind() == v1::Difference::KIND_DELTA) {
      const MutableBytes trial = CanonicalCopy(range, fetcher.order, scratch.bytes());
      change.is_delta = decoder.Apply(AsBytes(difference.delta()), trial).ok() &&
                        HashOf(trial) == Hash::Decode(difference.checksum());
    }
    if (change.is_delta) change.bytes = std::move(*difference.mutable_delta());
    changes[i] = std::move(change);
  }
  return OkStatus();
}

// Returns up to `count` of the ranges, spread evenly over their bytes.
std::vector<HeldRange> SpreadOver(std::span<const HeldRange> ranges, uint64_t count) {
  uint64_t total = 0;
  for (const HeldRange& range : ranges) total += range.held.size();
  std::vector<HeldRange> some;
  for (uint64_t seen = 0; const HeldRange& range : ranges) {
    seen += range.held.size();
    if (ranges.size() <= count || seen * count > some.size() * total) some.push_back(range);
  }
  return some;
}

// Returns the ids of the checkpoints that a reader is likely to have, the likeliest first.
StatusOr<std::vector<std::string>> ListLikelyBases(const DifferenceFetcher& fetcher) {
  constexpr size_t kMostBases = 32;
  const v1::CheckpointInfo& own = fetcher.checkpoint.checkpoint();
  TK_ASSIGN_OR_RETURN(const Name name, ParseName(own.name()));
  v1::ListRequest request;
  request.set_prefix(name.RunName() + "@");
  TK_ASSIGN_OR_RETURN(const auto run,
                      fetcher.connection.Ask<v1::ListResponse>(request, fetcher.stop));
  std::vector<std::string> ids;
  for (const v1::CheckpointInfo& info : run.checkpoints()) ids.push_back(info.id());
  // Go back from this checkpoint, and then round to the newest.
  std::ranges::rotate(ids, std::ranges::find(ids, own.id()));
  std::ranges::reverse(ids);
  std::erase(ids, own.id());
  ids.resize(std::min(ids.size(), kMostBases));
  const std::string& parent = own.origin().parent_id();
  if (!parent.empty() && std::ranges::count(ids, parent) == 0) ids.push_back(parent);
  return ids;
}

}  // namespace

std::vector<bool> FindOverlaps(std::span<const MutableBytes> targets) {
  std::vector<size_t> order(targets.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t i) { return targets[i].empty(); });
  std::ranges::sort(order, {}, [&](size_t i) { return targets[i].data(); });
  const auto end_of = [&](size_t i) { return std::to_address(targets[i].end()); };
  std::vector<bool> overlaps(targets.size());
  // `furthest` is the earlier target that ends last.
  for (std::optional<size_t> furthest; const size_t i : order) {
    if (furthest && std::less()(targets[i].data(), end_of(*furthest)))
      overlaps[i] = overlaps[*furthest] = true;
    if (!furthest || std::less()(end_of(*furthest), end_of(i))) furthest = i;
  }
  return overlaps;
}

Status AddHeldRanges(const v1::Manifest& manifest, size_t target, const Fill& fill,
                     std::vector<HeldRange>& ranges) {
  TK_ASSIGN_OR_RETURN(const Region region, Resolve(manifest, fill.from, fill.into.size()));
  const uint64_t step = ChunkBytes(region.dtype);
  for (uint64_t done = 0; done < fill.into.size(); done += step) {
    ranges.push_back({target, done, fill.from.Advanced(done),
                      fill.into.subspan(done, std::min(step, fill.into.size() - done))});
    ranges.back().from.dtype = region.dtype;
  }
  return OkStatus();
}

StatusOr<std::optional<std::string>> DifferenceFetcher::FindBase(
    std::span<const HeldRange> ranges) const {
  constexpr uint64_t kSampledRanges = 64;
  constexpr uint64_t kTriedRanges = 4;
  // Frozen tensors are the same in every checkpoint, so only those that differ can tell.
  const std::vector<HeldRange> sampled = SpreadOver(ranges, kSampledRanges);
  TK_ASSIGN_OR_RETURN(const auto compared, AskForDifferences(*this, sampled, ""));
  std::vector<HeldRange> differing;
  for (size_t i = 0; const v1::Difference& difference : compared.differences()) {
    if (difference.kind() != v1::Difference::KIND_NONE) differing.push_back(sampled[i]);
    ++i;
  }
  if (differing.empty()) return std::nullopt;

  const std::vector<HeldRange> tried = SpreadOver(differing, kTriedRanges);
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> ids, ListLikelyBases(*this));
  std::string best;
  size_t most_matches = 0;
  for (const std::string& id : ids) {
    TK_ASSIGN_OR_RETURN(const auto response, AskForDifferences(*this, tried, id));
    const auto count = [&](v1::Difference::Kind kind) -> size_t {
      return std::ranges::count(response.differences(), kind, &v1::Difference::kind);
    };
    const size_t matches =
        count(v1::Difference::KIND_DELTA) + count(v1::Difference::KIND_TOO_LARGE);
    if (matches > most_matches) {
      most_matches = matches;
      best = id;
    }
    if (count(v1::Difference::KIND_UNSPECIFIED) == 0) break;
  }
  return best;
}

StatusOr<std::vector<std::optional<Update::Change>>> DifferenceFetcher::Fetch(
    std::span<const HeldRange> ranges, const std::string& base_id) const {
  constexpr uint64_t kBatchBytes = 16 * kMiB;
  constexpr size_t kBatchRanges = 4096;
  std::vector<size_t> starts;
  uint64_t bytes = 0;
  for (size_t i = 0; i < ranges.size(); bytes += ranges[i++].held.size()) {
    if (i > 0 && bytes < kBatchBytes && i - starts.back() < kBatchRanges) continue;
    starts.push_back(i);
    bytes = 0;
  }
  starts.push_back(ranges.size());

  std::vector<std::optional<Update::Change>> changes(ranges.size());
  TK_ASSIGN_OR_RETURN(const int threads, connection.StreamCount(stop));
  TK_RETURN_IF_ERROR(
      ParallelFor(starts.size() - 1, threads, stop, [&](size_t i, const std::stop_token& halt) {
        const size_t count = starts[i + 1] - starts[i];
        return FetchChanges({connection, checkpoint, order, halt}, ranges.subspan(starts[i], count),
                            base_id, std::span(changes).subspan(starts[i], count));
      }));
  return changes;
}

}  // namespace tensorkeep
