// Finding the blob of an older checkpoint that holds the same tensor as a blob of a newer one.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Not thread-safe.
class BlobMatcher {
 public:
  // `older` is the manifest of the checkpoint with this id. Both references must outlive the
  // matcher.
  BlobMatcher(Store& store, std::string id, const v1::Manifest& older)
      : store_(store), id_(std::move(id)), older_(older) {}

  // Returns the older blob that has the name of this one, or a view of that name. Failing that, it
  // drops leading parts of the name, so that "model.fc.weight" finds a base model's "fc.weight".
  // Failing that too, it tries the older names without their first part.
  StatusOr<std::optional<uint32_t>> Find(const v1::Manifest& newer, uint32_t blob);

 private:
  struct Names;

  Store& store_;
  const std::string id_;
  const v1::Manifest& older_;
  std::shared_ptr<const Names> names_;
};

}  // namespace tensorkeep::server
