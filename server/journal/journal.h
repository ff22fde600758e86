// The journal records in the object store all that the other objects do not: labels, history, the
// trash, settings and tokens. With it, the catalog is only an index.
//
// A change is acknowledged, and an object is deleted, only after these steps:
//
//   1. A transaction changes the catalog, and so makes a revision.
//   2. The journal is listed. The catalog must own the store, and know the newest records there.
//   3. One record is written, with the state of each subject that has changed since those.
//   4. If others can reach the store, step 2 is repeated. A new owner writes its claim and then
//      lists the records, so either it sees this record or this server sees its claim.
//
// A catalog that has gone back in time fails step 2, and so does a copy. Their decisions are
// therefore never acknowledged or acted on, and never reach the store. Servers need not wait for
// each other: records may overlap, and two of the same name have the same content.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "server/catalog/catalog.h"
#include "server/catalog/location.h"
#include "server/journal/listing.h"

namespace tensorkeep::server {

// Whether a catalog owns its store and is up to date with it.
enum class Standing : uint8_t {
  kCurrent,
  // The catalog owns the store, but the journal has changes that it lacks.
  kBehind,
  // The catalog may own the store once it has claimed it; see Ownership::kSuccessor.
  kMoved,
  kStranger,
  // A dump is being restored into the catalog, so some tables may be empty or incomplete.
  kBeingRestored,
};

// Safe to use from several threads, outside any transaction. The catalog and the folder must
// outlive the journal.
class Journal {
 public:
  // Returns the catalog's location. Null for a catalog that lies in its store's folder, and so
  // always owns it.
  using Locator = std::function<CatalogLocation(Transaction&)>;

  Journal(Catalog& catalog, ObjectStore& folder, Locator locate = nullptr)
      : catalog_(catalog), folder_(folder), locate_(std::move(locate)) {}

  ObjectStore& folder() const { return folder_; }

  // Like Catalog::Write, but OK also means that the journal has all that the transaction changed or
  // read. After UNAVAILABLE the change may still be in force, and reach the journal later.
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

  // The two halves of Write, for a caller that runs the transaction itself. Call RevisionOf last in
  // the transaction, and Acknowledge after it has committed.
  static Revision RevisionOf(Transaction& tx);
  Status Acknowledge(const Revision& revision);

  // Takes steps 2 to 4 for a revision that some transaction has made or seen. RESOURCE_EXHAUSTED
  // means that step 2 has passed, and that there is no room for the record.
  Status MakeDurable(const Revision& revision);
  // Calls MakeDurable for the latest revision. A catalog that has no revision, because it is new or
  // of version 1, gets its first.
  Status Flush();

  // Compares the catalog with a fresh listing of the journal. If the catalog is the owner at a new
  // address, also writes a claim for that address.
  StatusOr<Standing> RefreshStanding();

  // Returns UNAVAILABLE, with the cause, if the catalog may be stale or may not own the store. It
  // lists the journal only if the catalog shows a sign of that, so it is cheap enough for every
  // call.
  Status CheckCurrent();
  // Like CheckCurrent, and runs `body` in the same transaction that was found to be current.
  Status ReadIfCurrent(absl::FunctionRef<void(Transaction&)> body);
  // Like CheckCurrent, but returns the result of the last comparison, and does no I/O.
  Status CheckLastStanding() const;

  // Begins a new epoch for a catalog that has moved, or returns DATA_LOSS if the owner is still
  // alive. With `by_force`, any catalog becomes the owner.
  Status TakeOwnership(bool by_force);

  // True from the time that TakeOwnership begins an epoch until NoteReconciled is called.
  bool is_new_owner() const { return is_new_owner_; }
  void NoteReconciled() { is_new_owner_ = false; }

  // Reads every record, and replaces them with a snapshot of the catalog if any is damaged.
  // Returns what was wrong.
  StatusOr<std::vector<std::string>> Scrub();

  // Whether the catalog includes the changes of that revision.
  static bool Knows(Transaction& tx, const Revision& revision);

  // Restarts the revisions of a catalog that has just caught up with the journal at `newest`. Its
  // next record is a snapshot that overrides all earlier ones, even those that a former owner has
  // yet to write.
  static void StartOver(Transaction& tx, const Revision& newest);

 private:
  Standing JudgeStanding(Transaction& tx, const JournalListing& listing);
  StatusOr<bool> IsOwnerGone(const OwnerClaim& owner, const CatalogLocation& location);
  Status ConfirmCurrent(const Revision& revision);
  Status CompactIfDue(JournalListing listing, const RevisionSpan& written);

  Catalog& catalog_;
  ObjectStore& folder_;
  const Locator locate_;

  std::atomic<Standing> standing_ = Standing::kCurrent;
  std::atomic<bool> is_new_owner_ = false;
  std::mutex merging_;

  // Guards the members below, which date from the last time that the catalog was found to be
  // current.
  std::mutex mutex_;
  Revision newest_in_store_;
  std::string instance_;
};

// Returns OK for kCurrent, and otherwise UNAVAILABLE with the reason that the catalog is not
// served.
Status StatusOfStanding(Standing standing);

}  // namespace tensorkeep::server
