// Deciding which catalog owns a store, when the two are kept in different places.
//
// A copy of a catalog has all of its rows, so the store records where its owner lives. Each server
// leaves an empty object, a claim, whose name has its catalog's location. The claims of the highest
// epoch name the owner, and a new epoch begins when the owner moves.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "server/catalog/location.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

struct OwnerClaim {
  // Returns the claim for a location, whose parts it holds as short hashes.
  static OwnerClaim For(const CatalogLocation& location, uint64_t epoch = 0);

  // Parses an object's name. Returns nothing if it is not a claim's.
  static std::optional<OwnerClaim> OfObject(std::string_view name);
  std::string ObjectName() const;

  auto operator<=>(const OwnerClaim&) const = default;

  uint64_t epoch = 0;
  std::string lineage;
  std::string instance;
  std::string address;
};

enum class Ownership : uint8_t {
  kOwner,
  // The owner, reached by an address that has no claim in this epoch yet.
  kOwnerAtNewAddress,
  // There is no owner yet, or a new instance of its lineage answers at an address where the owner
  // has been. That is a restart or a failover, unless the owner is still alive.
  kSuccessor,
  // A copy, another store's catalog, or a former owner.
  kStranger,
};

// `claims` must be sorted.
Ownership JudgeOwnership(std::span<const OwnerClaim> claims, const CatalogLocation& location);

inline constexpr std::string_view kChallengeEnding = ".challenge";

// Writes an empty object, a challenge, which any live server of the owner deletes within a second
// or two. Returns false if none has done so after five seconds.
StatusOr<bool> IsOwnerAlive(ObjectStore& folder);

}  // namespace tensorkeep::server
