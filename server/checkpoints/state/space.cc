#include "server/checkpoints/state/space.h"

#include <algorithm>
#include <limits>

#include "core/base/quantity.h"
#include "server/catalog/tables/usage.h"

namespace tensorkeep::server {
namespace {

// Returns the sum over all projects if `project` is empty.
uint64_t BytesOf(const std::map<std::string, uint64_t>& by_project, const std::string& project) {
  if (!project.empty()) return by_project.contains(project) ? by_project.at(project) : 0;
  uint64_t total = 0;
  for (const auto& [name, bytes] : by_project) total += bytes;
  return total;
}

}  // namespace

StatusOr<Space> Space::Measure(Store& store, Transaction& tx, Reclaiming reclaiming) {
  Space space(tx);
  if (reclaiming != Reclaiming::kNothing)
    space.garbage_ = CollectableBytes(tx, /*with_trash=*/false);
  space.reclaimed_ = reclaiming == Reclaiming::kGarbageAndTrash
                         ? CollectableBytes(tx, /*with_trash=*/true)
                         : space.garbage_;

  // Read the reservations before the disk. A segment that is stored in between then counts twice,
  // which is safe, instead of not at all.
  const uint64_t reserved = TotalReservedBytes(tx);
  const uint64_t pending = store.objects().is_remote() ? 0 : PendingBytes::Of(tx).total;
  TK_ASSIGN_OR_RETURN(const std::optional<uint64_t> free_bytes, store.objects().FreeBytes());
  if (const std::optional<uint64_t> capacity = store.settings().capacity_bytes) {
    space.shared_.push_back({*capacity, TotalStoredBytes(tx) + reserved,
                             "the server's capacity of " + FormatSize(*capacity)});
  }
  if (free_bytes)
    space.shared_.push_back(
        {*free_bytes, SaturatingSub(reserved, pending), "the free space on the server's disk"});
  return space;
}

Room Space::RoomFor(const ProjectRow& project) const {
  Room room{std::numeric_limits<int64_t>::max(), "no limit", true};
  for (const auto& [bound, shared] : {std::pair(SharedBound(), true), {QuotaOf(project), false}}) {
    if (!bound) continue;
    const uint64_t available = SaturatingSub(bound->limit_bytes, bound->used_bytes);
    if (available <= room.available_bytes) room = {available, bound->name, shared};
  }
  return room;
}

Shortfall Space::ShortfallOf(const ProjectRow& project, uint64_t bytes) const {
  const auto past = [&](const std::optional<Bound>& bound) {
    return bound ? SaturatingSub(bound->used_bytes + bytes, bound->limit_bytes) : 0;
  };
  return {past(QuotaOf(project)), past(SharedBound())};
}

uint64_t Space::ReclaimedBytes(const std::string& project) const {
  return BytesOf(reclaimed_, project);
}

uint64_t Space::TrashBytes(const std::string& project) const {
  return SaturatingSub(BytesOf(reclaimed_, project), BytesOf(garbage_, project));
}

void Space::CountAsFree(const std::string& project, uint64_t bytes) {
  garbage_[project] += bytes;
  reclaimed_[project] += bytes;
}

std::optional<Space::Bound> Space::SharedBound() const {
  if (shared_.empty()) return std::nullopt;
  Bound tightest = *std::ranges::min_element(shared_, [](const Bound& a, const Bound& b) {
    return a.limit_bytes + b.used_bytes < b.limit_bytes + a.used_bytes;
  });
  tightest.limit_bytes += ReclaimedBytes();
  return tightest;
}

std::optional<Space::Bound> Space::QuotaOf(const ProjectRow& project) const {
  if (!project.quota_bytes) return std::nullopt;
  return Bound{*project.quota_bytes + ReclaimedBytes(project.name),
               project.stored_bytes + ReservedBytes(*tx_, project.name),
               fmt::format("the quota of {} for project {}", FormatSize(*project.quota_bytes),
                           project.name)};
}

}  // namespace tensorkeep::server
