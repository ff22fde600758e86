// Asks a server how a checkpoint differs from the values in memory.
#pragma once

#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "client/lib/rpc/connection.h"
#include "client/lib/update.h"
#include "core/manifest/source.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep {

// Up to 1 MiB of a target, which is what one difference covers.
struct HeldRange {
  size_t target;
  uint64_t offset;
  // Has its dtype set.
  Selection from;
  Bytes held;
};

// Returns whether each target shares memory with another. A delta would reach that memory twice.
std::vector<bool> FindOverlaps(std::span<const MutableBytes> targets);

// Cuts a target into ranges, which match the stored chunks where the target begins with one.
Status AddHeldRanges(const v1::Manifest& manifest, size_t target, const Fill& fill,
                     std::vector<HeldRange>& ranges);

// The references must outlive the fetcher.
struct DifferenceFetcher {
  // Looks for the checkpoint that the ranges were loaded from, among the last 32 of this one's run
  // and its parent. Returns "" if there is none that gives deltas, and nothing if the ranges that
  // it has sampled are current already.
  StatusOr<std::optional<std::string>> FindBase(std::span<const HeldRange> ranges) const;

  // Returns a change for each range that is not current, and changes no memory. Each delta has been
  // tried on a copy. The other changes have no bytes yet.
  StatusOr<std::vector<std::optional<Update::Change>>> Fetch(std::span<const HeldRange> ranges,
                                                             const std::string& base_id) const;

  Connection& connection;
  const v1::OpenResponse& checkpoint;
  // That of the held bytes.
  v1::ByteOrder order;
  std::stop_token stop;
};

}  // namespace tensorkeep
