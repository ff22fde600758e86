// The store's own record of all that its other objects do not tell: labels, history, the trash,
// settings and tokens. With it, the catalog is only an index.
//
// A change is acknowledged, and an object is deleted, only after these steps:
//
//   1. A transaction changes the catalog, and so makes a revision.
//   2. The journal is listed. The catalog must own the store, and know the newest records there.
//   3. One record is written, with the state of each subject that has changed since those.
//   4. If others can reach the store, step 2 is repeated. A new owner writes its claim and then
//      lists the records, so either it sees this record or this server sees its claim.
//
// A catalog that has gone back in time, and a copy, fail step 2. So what they decide is never
// acknowledged or acted on, and never reaches the store. Servers need not wait for each other:
// records may overlap, and two of the same name have the same content.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "server/catalog/catalog.h"
#include "server/catalog/location.h"
#include "server/journal/listing.h"

namespace tensorkeep::server {

// How a catalog stands to a store.
enum class Standing : uint8_t {
  kCurrent,
  // It owns the store, which has history that it lacks.
  kBehind,
  // It may own the store once it has claimed it; see Ownership::kSuccessor.
  kMoved,
  kStranger,
  // Some of its tables may be empty, or not yet filled.
  kBeingRestored,
};

// Safe to use from several threads, outside any transaction. The catalog and the folder must
// outlive it.
class Journal {
 public:
  // Null for a catalog that lies in its store's folder, and so always owns it.
  using Locator = std::function<CatalogLocation(Transaction&)>;

  Journal(Catalog& catalog, ObjectStore& folder, Locator locate = nullptr)
      : catalog_(catalog), folder_(folder), locate_(std::move(locate)) {}

  ObjectStore& folder() const { return folder_; }

  // As Catalog::Write, but OK also means that the store has all that the transaction did and saw.
  // After UNAVAILABLE the change may be in force all the same, and reach the store later.
  template <typename Body>
  auto Write(Body body) {
    Revision seen;
    auto result = catalog_.Write([&](Transaction& tx) {
      auto outcome = body(tx);
      seen = RevisionOf(tx);
      return outcome;
    });
    if (!result.ok()) return result;
    if (const Status recorded = Acknowledge(seen); !recorded.ok()) result = recorded;
    return result;
  }

  // The two halves of that, for a caller that runs the transaction itself. RevisionOf comes last in
  // it.
  static Revision RevisionOf(Transaction& tx);
  Status Acknowledge(const Revision& revision);

  // Takes steps 2 to 4 for a revision that some transaction has made or seen. RESOURCE_EXHAUSTED
  // means that step 2 has passed, and that there is no room for the record.
  Status MakeDurable(const Revision& revision);
  // The same for the latest. A catalog that has none, being new or of version 1, gets its first.
  Status Flush();

  // Asks the store. A server that is the owner at a new address leaves its claim.
  StatusOr<Standing> Examine();

  // UNAVAILABLE, with the cause, if the catalog's answers may be stale or not the owner's. It asks
  // the store only if there is a sign of that, and so is cheap enough for every call.
  Status CheckCurrent();
  // The same, and runs `body` in the very transaction that was found current.
  Status ReadIfCurrent(absl::FunctionRef<void(Transaction&)> body);
  // The same by what this server has already found out. It asks nobody.
  Status CheckLastStanding() const;

  // Begins an epoch for a catalog that has moved, or gives DATA_LOSS if the owner turns out to be
  // alive. With `by_force` any catalog becomes the owner.
  Status TakeOwnership(bool by_force);

  // From then until the catalog has been reconciled with the store.
  bool is_new_owner() const { return is_new_owner_; }
  void NoteReconciled() { is_new_owner_ = false; }

  // Reads every record, and replaces them with a snapshot of the catalog if any is damaged.
  // Returns what was wrong.
  StatusOr<std::vector<std::string>> Scrub();

  // Whether the catalog has been through that revision.
  static bool Knows(Transaction& tx, const Revision& revision);

  // For a catalog that has just been given all that the store knew at `newest`. Its next record
  // is a snapshot that overrides all before it, even those that a former owner has yet to write.
  static void StartOver(Transaction& tx, const Revision& newest);

 private:
  Standing Judge(Transaction& tx, const JournalListing& listing);
  StatusOr<bool> IsOwnerGone(const Claim& owner, const CatalogLocation& location);
  Status Confirm(const Revision& revision);
  Status Tidy(JournalListing listing, const Span& written);

  Catalog& catalog_;
  ObjectStore& folder_;
  const Locator locate_;

  std::atomic<Standing> standing_ = Standing::kCurrent;
  std::atomic<bool> is_new_owner_ = false;
  std::mutex merging_;

  // As of the last time that the catalog was found to be current.
  std::mutex mutex_;
  Revision newest_in_store_;
  std::string instance_;
};

// Says why a catalog of this standing is not served. OK for kCurrent.
Status Explain(Standing standing);

}  // namespace tensorkeep::server
