// What the rules of this folder work on. They are free functions of a Store, each safe to call from
// several threads; most answer the RPC of their name.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>

#include "server/catalog/catalog.h"
#include "server/checkpoints/state/layout_cache.h"
#include "server/checkpoints/state/pins.h"
#include "server/checkpoints/state/ttl_cache.h"
#include "server/objects/object_store.h"
#include "server/segments/plan.h"
#include "tensorkeep/v1/access.pb.h"

namespace tensorkeep::server {

struct Settings {
  // The most that all projects together may store and reserve. The disk's free space binds too.
  std::optional<uint64_t> capacity_bytes;
  std::chrono::seconds lease{300};
  uint64_t segment_bytes = kMaxSegmentBytes;
  // The scrub checks each checkpoint this long after its last check, at this rate. Zero turns it
  // off.
  std::chrono::seconds scrub_every = std::chrono::days(7);
  uint64_t scrub_bytes_per_second = 50'000'000;
  // Other servers may be using the same catalog.
  bool shared = false;
};

// Bytes since the server started.
struct Conversions {
  std::atomic<uint64_t> swapped_on_save = 0;
  std::atomic<uint64_t> swapped_on_load = 0;
  std::atomic<uint64_t> cast_on_load = 0;
};

struct Store {
  Catalog& catalog;
  ObjectStore& objects;
  const Settings settings;

  LayoutCache layouts;
  Pins pins;
  // For the rules of access: by the hash of its secret, the token, and by its id, an upload's or a
  // checkpoint's project.
  Recent<v1::TokenInfo> tokens{std::chrono::seconds(1)};
  Recent<std::string> projects{std::chrono::hours(1)};
  Conversions conversions;
  // Held while collecting, so that a caller who waits for it finds the work done.
  std::mutex collecting;
  // Told of each checkpoint or upload, however it ended, when its space is given up.
  std::function<void(const CheckpointRow&)> on_released = [](const CheckpointRow&) {};

  int64_t NewLeaseEnd(const Transaction& tx) const {
    return tx.now_ms() + std::chrono::milliseconds(settings.lease).count();
  }
};

}  // namespace tensorkeep::server
