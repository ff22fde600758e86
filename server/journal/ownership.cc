#include "server/journal/ownership.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

#include <absl/strings/str_split.h>
#include <fmt/core.h>

#include "core/base/hash.h"
#include "core/base/quantity.h"

namespace tensorkeep::server {

OwnerClaim OwnerClaim::For(const CatalogLocation& location, uint64_t epoch) {
  const auto shortened = [](const std::string& text) {
    return HashOf(AsBytes(text)).Hex().substr(0, 16);
  };
  return {epoch, shortened(location.lineage), shortened(location.instance),
          shortened(location.address)};
}

std::optional<OwnerClaim> OwnerClaim::OfObject(std::string_view name) {
  const std::vector<std::string> parts = absl::StrSplit(std::string(name), absl::ByAnyChar("-."));
  if (parts.size() != 5) return std::nullopt;
  const OwnerClaim claim = {ParseUnsigned(parts[0]).value_or(0), parts[1], parts[2], parts[3]};
  return claim.ObjectName() == name ? std::optional(claim) : std::nullopt;
}

std::string OwnerClaim::ObjectName() const {
  return fmt::format("{:08}-{}-{}-{}.owner", epoch, lineage, instance, address);
}

Ownership JudgeOwnership(std::span<const OwnerClaim> claims, const CatalogLocation& location) {
  if (claims.empty()) return Ownership::kSuccessor;
  // If two catalogs have claimed one epoch at once, all servers pick the claim that sorts last.
  const OwnerClaim& owner = claims.back();
  const OwnerClaim ours = OwnerClaim::For(location, owner.epoch);
  if (ours.lineage != owner.lineage) return Ownership::kStranger;
  if (ours.instance == owner.instance) {
    return std::ranges::binary_search(claims, ours) ? Ownership::kOwner
                                                    : Ownership::kOwnerAtNewAddress;
  }
  // An instance with an earlier claim is a former owner, since a database server's start time never
  // recurs. That does not hold for an embedded catalog, whose disk can return under its old device
  // number.
  const bool was_replaced = !location.address.empty() &&
                            std::ranges::count(claims, ours.instance, &OwnerClaim::instance) > 0;
  const bool is_where_owner_was =
      std::ranges::count(claims, ours.address, &OwnerClaim::address) > 0;
  return is_where_owner_was && !was_replaced ? Ownership::kSuccessor : Ownership::kStranger;
}

StatusOr<bool> IsOwnerAlive(ObjectStore& folder) {
  const std::string challenge = fmt::format("{}{}", RandomHash().Hex(), kChallengeEnding);
  TK_RETURN_IF_ERROR(folder.Replace(challenge, {}));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, folder.List());
    if (!std::ranges::binary_search(names, challenge)) return true;
  }
  TK_RETURN_IF_ERROR(folder.Delete({&challenge, 1}));
  return false;
}

}  // namespace tensorkeep::server
