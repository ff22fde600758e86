// The store's objects, and the checkpoints that refer to them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/catalog/tables/segments.h"
#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// A row moves down this list, and may skip kLive. It is removed once its object has been deleted.
enum class ObjectState : uint8_t {
  // The row is inserted before the object is written, so that the catalog can later delete every
  // object that exists.
  kWriting = 1,
  // Durable, and some checkpoint or upload refers to it.
  kLive = 2,
  // Nothing can refer to the object again. Only dead objects are ever deleted.
  kDead = 3,
  // Deleted, but a delayed write may still recreate the object. After a while the row returns to
  // kDead, so that the object is deleted again.
  kTombstoned = 4,
};

struct ObjectRow {
  Hash id;
  std::string kind;
  // The checkpoint that wrote the object and, for a segment, its number. That checkpoint may no
  // longer exist.
  std::string project;
  std::string run;
  std::string checkpoint;
  uint32_t number = 0;
  ObjectState state = ObjectState::kWriting;
  // What the object adds to its project's stored bytes. Zero until it is live.
  uint64_t bytes = 0;
  int64_t tombstoned_ms = 0;  // Zero if the row has never been a tombstone.

  static auto Columns() {
    using Row = ObjectRow;
    return std::tuple(TK_COLUMN(id), TK_COLUMN(kind), TK_COLUMN(project), TK_COLUMN(run),
                      TK_COLUMN(checkpoint), TK_COLUMN(number), TK_COLUMN(state), TK_COLUMN(bytes),
                      Column("buried_ms", &Row::tombstoned_ms));
  }
};

void InsertObject(Transaction& tx, const ObjectRow& row);
// Inserts the row of a new segment, for an open upload that has a segment of that number in its
// plan and lacks it. The row gets the upload's project and run. The result has a row if it did.
Transaction::Later<Hash> InsertObjectIfLacking(Transaction& tx, const ObjectRow& row);
Transaction::Later<ObjectRow> AskForObject(Transaction& tx, const Hash& id);
std::optional<ObjectRow> FindObject(Transaction& tx, const Hash& id);
std::vector<ObjectRow> ListObjects(Transaction& tx, ObjectState state);
// Returns the objects that still count as stored, but are dead or are referred to by a checkpoint
// that has ended.
std::vector<ObjectRow> ListGarbageObjects(Transaction& tx);
// Returns the objects of this kind, in any state.
std::vector<ObjectRow> ListObjectsOfKind(Transaction& tx, std::string_view kind);
// The checkpoint's or upload's own objects of any kind that are in this state.
std::vector<ObjectRow> ListObjectsOf(Transaction& tx, const std::string& checkpoint,
                                     ObjectState state);
bool HasObject(Transaction& tx, ObjectState state);
bool HasDeadObject(Transaction& tx, const std::string& checkpoint, std::string_view kind);
// The result has a row unless the object's was already gone.
Transaction::Later<Hash> RemoveObject(Transaction& tx, const Hash& id);

void MarkLive(Transaction& tx, const Hash& id, uint64_t bytes);
void MarkDead(Transaction& tx, const Hash& id);
void Tombstone(Transaction& tx, const Hash& id);
void ExpireTombstonesBefore(Transaction& tx, int64_t tombstoned_ms);
// These mark unfinished writes dead, whether they are running or were interrupted: those of one
// object, of one upload, or of every kind but `spared_kind`.
void AbandonAttempt(Transaction& tx, const Hash& id);
// This one may run in an Append transaction.
void AbandonSegment(Transaction& tx, const ObjectRow& row);
void AbandonAttemptsOf(Transaction& tx, const std::string& checkpoint);
void AbandonAllAttempts(Transaction& tx, std::string_view spared_kind);

void AddReference(Transaction& tx, const std::string& checkpoint, const Hash& object);
Transaction::Later<std::string> AskForReferrers(Transaction& tx, const Hash& object);
// Returns the checkpoint's objects that another checkpoint refers to as well.
std::vector<Hash> ListSharedObjects(Transaction& tx, const std::string& checkpoint);
// Removes the checkpoint's segment rows and references, and marks dead the objects that nothing
// else refers to. Removes about `most` of each at most, and returns whether none is left.
bool DropReferences(Transaction& tx, const std::string& checkpoint, uint32_t most = UINT32_MAX);
// Returns the size of the objects that only these checkpoints hold. Other uploads and committed
// checkpoints count as holders, and with `trash_holds` so do others in the trash. The result is the
// same before and after these checkpoints are removed.
uint64_t BytesLeftBehindBy(Transaction& tx, std::span<const std::string> checkpoints,
                           bool trash_holds);

}  // namespace tensorkeep::server
