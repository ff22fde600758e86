// One attempt to write one of an upload's objects.
//
//   1. Start inserts the object's row, under a new id.
//   2. The caller writes the object, durably.
//   3. Record or MakeLive, in the transaction that the caller gives to Conclude, makes it live.
//
// Attempts at the same object may run concurrently, on any servers; the first to be recorded wins.
// The commit abandons any that are left.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/format/objects.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

// Moves bytes from an upload's reservation to what it and its project have stored.
Status Charge(Transaction& tx, CheckpointRow& upload, uint64_t bytes);

class Attempt {
 public:
  Attempt(Store& store, std::string_view kind, uint32_t number = 0);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  // Abandons the object, unless it has been recorded. Must run outside a transaction.
  ~Attempt();

  const Hash& id() const { return row_.id; }
  std::string name() const;

  // For a manifest or a commit record. Both also renew the upload's lease, and Record charges the
  // object to its reservation.
  void Start(Transaction& tx, CheckpointRow& upload);
  Status Record(Transaction& tx, CheckpointRow& upload, uint64_t size);

  // For a segment, in Append transactions. The start takes effect only if the upload lacks the
  // segment; if its result has no row, call NoteNotStarted. `row` is the object's, as it is now.
  Transaction::Later<Hash> StartSegment(Transaction& tx, const std::string& upload_id);
  void NoteNotStarted() { row_.checkpoint.clear(); }
  Status MakeLive(Transaction& tx, const std::optional<ObjectRow>& row, uint64_t size);

  // Runs `body` in the kind of transaction that suits the object.
  template <typename Body>
  auto Transact(Body body) {
    Catalog& catalog = store_.catalog();
    return row_.kind == kSegmentKind ? catalog.Append(body) : catalog.Write(body);
  }

  // The same, for a body that may record the object.
  template <typename Body>
  auto Conclude(Body body) {
    auto result = Transact(body);
    if (!result.ok()) recorded_ = false;
    // A complete commit record is not abandoned because of an outage; see settle.h.
    left_open_ = row_.kind == kCommitKind && CodeOf(result) == StatusCode::kUnavailable;
    return result;
  }

 private:
  static StatusCode CodeOf(const Status& status) { return status.code(); }
  template <typename T>
  static StatusCode CodeOf(const StatusOr<T>& result) {
    return result.status().code();
  }

  Store& store_;
  ObjectRow row_;
  bool recorded_ = false;
  bool left_open_ = false;
  // The pin keeps the row until the write is over, even if the upload ends meanwhile. Otherwise a
  // crash could leave an object without a row.
  const Pins::Pin pin_ = store_.pins().Hold(row_.id);
};

}  // namespace tensorkeep::server
