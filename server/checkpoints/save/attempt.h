// One try at writing one of an upload's objects.
//
//   1. Start inserts the object's row, under a new id.
//   2. The caller writes the object, durably.
//   3. Record, in the transaction that the caller gives to Conclude, makes it live and charges it
//      to the reservation.
//
// Tries at the same object may run at once, on any servers; the first to be recorded wins.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/format/objects.h"
#include "server/catalog/tables/objects.h"
#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

class Attempt {
 public:
  Attempt(Store& store, std::string_view kind, uint32_t number = 0);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  // Gives the object up, unless it has been recorded. Must run outside a transaction.
  ~Attempt();

  const Hash& id() const { return row_.id; }
  std::string name() const;

  // Both also renew the upload's lease.
  void Start(Transaction& tx, CheckpointRow& upload);
  Status Record(Transaction& tx, CheckpointRow& upload, uint64_t size);

  // A writing transaction, in which `body` may call Record.
  template <typename Body>
  auto Conclude(Body body) {
    auto result = store_.catalog().Write(body);
    if (!result.ok()) recorded_ = false;
    // A whole commit record is not given up for an outage; see settle.h.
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
  // If the upload ends meanwhile, the row must outlast the writing, or a crash could leave an
  // object without one.
  const Pins::Pin pin_ = store_.pins().Hold(row_.id);
};

}  // namespace tensorkeep::server
