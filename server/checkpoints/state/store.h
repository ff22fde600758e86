// A catalog and an object store, with what one server keeps in memory about them. The operations in
// the folders beside this one are free functions that take a Store; most implement the RPC of the
// same name.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>

#include "core/format/plan.h"
#include "server/catalog/catalog.h"
#include "server/checkpoints/state/layout_cache.h"
#include "server/checkpoints/state/pins.h"
#include "server/journal/journal.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

struct Settings {
  // The most that all projects together may store and reserve. The disk's free space is also a
  // limit.
  std::optional<uint64_t> capacity_bytes;
  std::chrono::seconds lease{300};
  uint64_t segment_bytes = kMaxSegmentBytes;
  // The scrub checks each checkpoint this long after its last check, at this rate. A period of zero
  // turns the scrub off.
  std::chrono::seconds scrub_every = std::chrono::days(7);
  uint64_t scrub_bytes_per_second = 50'000'000;
  // How long a removed checkpoint can be undeleted. Zero turns the trash off.
  std::chrono::seconds trash_for = std::chrono::days(1);
  // A save that reuses a chunk reads and checks it, unless that was done less than this long ago.
  std::chrono::seconds recheck_after{0};
  // The budget of the MemoryCache.
  uint64_t cache_bytes = 512 * kMiB;
  // Other servers may be using the same catalog.
  bool shared = false;
};

// Counts the bytes that were byte-swapped or cast since the server started, and the slices that it
// has compared for ReadDifferences.
struct Conversions {
  std::atomic<uint64_t> swapped_on_save = 0;
  std::atomic<uint64_t> swapped_on_load = 0;
  std::atomic<uint64_t> cast_on_load = 0;
  std::atomic<uint64_t> compared_slices = 0;
};

// Safe to use from several threads. The catalog, the object store and the journal must outlive it.
class Store {
 public:
  using AuditLog = std::function<void(std::string_view line)>;

  Store(Catalog& catalog, ObjectStore& objects, Journal& journal, const Settings& settings = {},
        AuditLog audit_log = nullptr)
      : catalog_(catalog),
        objects_(objects),
        journal_(journal),
        settings_(settings),
        audit_log_(std::move(audit_log)) {}

  Catalog& catalog() const { return catalog_; }
  ObjectStore& objects() const { return objects_; }
  // A client's changes to labels, history, settings or tokens must be written through the journal.
  Journal& journal() const { return journal_; }
  const Settings& settings() const { return settings_; }
  MemoryCache& cache() { return cache_; }
  LayoutCache& layouts() { return layouts_; }
  Pins& pins() { return pins_; }
  Conversions& conversions() { return conversions_; }

  // Returns the expiry time of a lease that starts now.
  int64_t NewLeaseEnd(const Transaction& tx) const;
  // Records that the upload's writer is alive, and extends its lease.
  void RenewUpload(Transaction& tx, CheckpointRow& upload) const;

  // Returns the catalog time since which this server has seen the catalog's clock advance without a
  // gap. An upload's silence before then proves nothing: the catalog may have been unreachable, or
  // its clock set forward. Call this about once a second, since a gap between calls resets the
  // result.
  int64_t WatchedSinceMs(const Transaction& tx);

  // Writes the line to the audit log if the transaction commits.
  void Audit(Transaction& tx, std::string line) const;

  // The collector holds this lock while it deletes objects. Any other holder therefore knows that
  // this server is deleting nothing, and that earlier collections have finished.
  std::unique_lock<std::mutex> LockCollection() { return std::unique_lock(collection_mutex_); }

  // Wakes the collector if the transaction commits.
  void WakeCollector(Transaction& tx);
  // Blocks the collector until WakeCollector takes effect, a stop is requested or the timeout
  // passes.
  void WaitForGarbage(std::chrono::milliseconds timeout, const std::stop_token& stop);

 private:
  Catalog& catalog_;
  ObjectStore& objects_;
  Journal& journal_;
  const Settings settings_;
  const AuditLog audit_log_;

  MemoryCache cache_{settings_.cache_bytes};
  LayoutCache layouts_{cache_};
  Pins pins_;
  Conversions conversions_;
  std::mutex collection_mutex_;

  std::mutex watch_mutex_;
  int64_t watched_since_ms_ = 0;
  int64_t watched_until_ms_ = 0;

  std::mutex garbage_mutex_;
  std::condition_variable_any garbage_added_;
  bool has_garbage_ = false;
};

}  // namespace tensorkeep::server
