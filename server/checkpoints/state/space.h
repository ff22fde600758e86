// Computes how much space a project can still reserve.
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
  // Describes the tightest limit, as a phrase that completes "... is available under".
  std::string limited_by;
  // Whether the limit is shared, so that other projects' growth also uses up this room.
  bool shared;
};

// The space that a save lacks. Only its own project can free `quota_bytes`, but any project can
// free `shared_bytes`.
struct Shortfall {
  uint64_t quota_bytes = 0;
  uint64_t shared_bytes = 0;

  bool any() const { return quota_bytes > 0 || shared_bytes > 0; }
};

// Selects which stored bytes count as free.
enum class Reclaiming : uint8_t {
  kNothing,
  // Garbage is what the collector has yet to delete.
  kGarbage,
  kGarbageAndTrash,
};

// The store's space as one transaction sees it. In a write transaction, it stays valid until that
// transaction ends.
class Space {
 public:
  // The transaction must outlive the result.
  static StatusOr<Space> Measure(Store& store, Transaction& tx,
                                 Reclaiming reclaiming = Reclaiming::kGarbageAndTrash);

  // The least of what the quota, the capacity and the disk leave, after all reservations.
  Room RoomFor(const ProjectRow& project) const;
  Shortfall ShortfallOf(const ProjectRow& project, uint64_t bytes) const;

  // Returns the stored bytes that count as free in one project, or in all if the name is empty.
  uint64_t ReclaimedBytes(const std::string& project = "") const;

  // Returns the part of ReclaimedBytes that only the trash holds.
  uint64_t TrashBytes(const std::string& project = "") const;

  // Counts these stored or reserved bytes of the project as free too.
  void CountAsFree(const std::string& project, uint64_t bytes);

 private:
  struct Bound {
    uint64_t limit_bytes;
    uint64_t used_bytes;
    std::string name;
  };

  explicit Space(Transaction& tx) : tx_(&tx) {}

  // SharedBound is the tighter of the capacity and the disk. Both functions add the reclaimed bytes
  // to the limit.
  std::optional<Bound> SharedBound() const;
  std::optional<Bound> QuotaOf(const ProjectRow& project) const;

  Transaction* tx_;
  std::vector<Bound> shared_;
  // Both map a project's name to bytes.
  std::map<std::string, uint64_t> garbage_;
  std::map<std::string, uint64_t> reclaimed_;
};

}  // namespace tensorkeep::server
