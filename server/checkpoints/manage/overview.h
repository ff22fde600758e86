// Summaries of the store for its web page. Each is taken in one transaction.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/catalog/tables/projects.h"
#include "server/catalog/tables/usage.h"
#include "server/checkpoints/state/space.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

// Says whether a summary should include a project.
using ProjectFilter = std::function<bool(std::string_view project)>;

// The space of one project, or of the whole store.
struct SpaceUse {
  std::string project;
  uint64_t stored_bytes;
  uint64_t reserved_bytes;
  uint64_t trash_bytes;
  uint64_t reclaimed_bytes;
  Room room;
  double growth_bytes_per_second;
  // Empty for the whole store.
  std::vector<UsageNote> history;
};

struct SpaceOverview {
  int64_t now_ms;
  SpaceUse store;
  std::vector<SpaceUse> projects;
};

StatusOr<SpaceOverview> OverviewOfSpace(Store& store, const ProjectFilter& includes);

// The first items of a list, and the length of the whole list.
template <typename Item>
struct Excerpt {
  std::vector<Item> items;
  uint64_t total_count = 0;
};

struct RunOverview {
  RunSummaryRow summary;
  std::optional<v1::CheckpointInfo> latest;
};

// OverviewOfRuns and OverviewOfTrash return at most `limit` items, the most recently changed first.
// A run is listed if its name or one of its tags contains `search`, ignoring case.
StatusOr<Excerpt<RunOverview>> OverviewOfRuns(Store& store, const ProjectFilter& includes,
                                              const std::string& search, size_t limit);
StatusOr<Excerpt<v1::CheckpointInfo>> OverviewOfTrash(Store& store, const ProjectFilter& includes,
                                                      size_t limit);

// Returns a run's newest checkpoints, the newest first.
StatusOr<std::vector<v1::CheckpointInfo>> NewestOfRun(Store& store, const Name& run, size_t limit);

struct CheckpointOverview {
  v1::CheckpointInfo info;
  // Null if the manifest is damaged.
  std::shared_ptr<const Layout> layout;
  // One for each blob. Empty if the checkpoint has no NaN, or its indexes are damaged.
  std::vector<v1::BlobStats> stats;
};

// Reads the manifest between two transactions, so `info` shows any damage that this has found.
StatusOr<CheckpointOverview> OverviewOfCheckpoint(Store& store, const Name& name);

}  // namespace tensorkeep::server
