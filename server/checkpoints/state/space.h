// How much a project can still be promised.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/catalog/tables/projects.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

struct Room {
  uint64_t available_bytes;
  // Completes "... under".
  std::string limited_by;
  // Other projects' growth uses this room up too.
  bool shared;
};

// What a save lacks. Only its own project can make up the first, and any project the second.
struct Shortfall {
  uint64_t quota_bytes = 0;
  uint64_t shared_bytes = 0;

  bool any() const { return quota_bytes > 0 || shared_bytes > 0; }
};

// The stored bytes that count as free.
enum class Reclaiming : uint8_t {
  kNothing,
  // Those that the collector has yet to delete.
  kGarbage,
  kGarbageAndTrash,
};

// The store's space as one transaction sees it. In a writing transaction, it holds until that ends.
class Space {
 public:
  // The transaction must outlive the result.
  static StatusOr<Space> Measure(Store& store, Transaction& tx,
                                 Reclaiming reclaiming = Reclaiming::kGarbageAndTrash);

  // The least of what the quota, the capacity and the disk leave, after all reservations.
  Room RoomFor(const ProjectRow& project) const;
  Shortfall ShortfallOf(const ProjectRow& project, uint64_t bytes) const;

  // The bytes that count as free: of one project, or of all for an empty name.
  uint64_t ReclaimedBytes(const std::string& project = "") const;

  // The part of those that only the trash holds.
  uint64_t TrashBytes(const std::string& project = "") const;

  // Counts the reservation and the stored bytes of this upload as free too.
  void LeaveOut(const CheckpointRow& upload);

 private:
  struct Bound {
    uint64_t limit_bytes;
    uint64_t used_bytes;
    std::string name;
  };

  explicit Space(Transaction& tx) : tx_(&tx) {}

  // The tighter of the capacity and the disk. The results count what is reclaimed in their limits.
  std::optional<Bound> SharedBound() const;
  std::optional<Bound> QuotaOf(const ProjectRow& project) const;

  Transaction* tx_;
  std::vector<Bound> shared_;
  // By project.
  std::map<std::string, uint64_t> garbage_;
  std::map<std::string, uint64_t> reclaimed_;
};

}  // namespace tensorkeep::server
