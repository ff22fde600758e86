// The store's objects, who refers to them, and which of them is which segment.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// A row moves down this list, and may skip kLive. It goes once its object has been deleted.
enum class ObjectState : uint8_t {
  // The row comes first, so that no object exists that the catalog could not later delete.
  kWriting = 1,
  // Durable, and some checkpoint or upload refers to it.
  kLive = 2,
  // Nothing can refer to it again. Only these are ever deleted.
  kDead = 3,
  // Deleted, but its writer may have been late. After a while it is dead once more.
  kTombstoned = 4,
};

struct ObjectRow {
  Hash id;
  std::string kind;
  // Who wrote it, and as which of its segments. The checkpoint may since have gone.
  std::string project;
  std::string run;
  std::string checkpoint;
  uint32_t number = 0;
  ObjectState state = ObjectState::kWriting;
  // What it adds to its project's stored bytes: nothing until it is live.
  uint64_t bytes = 0;
  int64_t tombstoned_ms = 0;  // 0 if it never was.

  static auto Columns() {
    using Row = ObjectRow;
    return std::tuple(TK_COLUMN(id), TK_COLUMN(kind), TK_COLUMN(project), TK_COLUMN(run),
                      TK_COLUMN(checkpoint), TK_COLUMN(number), TK_COLUMN(state), TK_COLUMN(bytes),
                      Column("buried_ms", &Row::tombstoned_ms));
  }
};

struct SegmentRow {
  std::string checkpoint;
  uint32_t number = 0;
  Hash object;
  uint32_t size = 0;
  uint32_t index_size = 0;
  Hash index_checksum;
  Hash digest_terms;
  uint64_t nan_count = 0;
  uint64_t inf_count = 0;
  // Absent for a segment that version 1 recorded.
  std::optional<Hash> remainder_terms;

  static auto Columns() {
    using Row = SegmentRow;
    return std::tuple(TK_COLUMN(checkpoint), TK_COLUMN(number), TK_COLUMN(object), TK_COLUMN(size),
                      TK_COLUMN(index_size), TK_COLUMN(index_checksum), TK_COLUMN(digest_terms),
                      TK_COLUMN(nan_count), TK_COLUMN(inf_count), TK_COLUMN(remainder_terms));
  }
};

void InsertObject(Transaction& tx, const ObjectRow& row);
std::optional<ObjectRow> FindObject(Transaction& tx, const Hash& id);
std::vector<ObjectRow> ListObjects(Transaction& tx, ObjectState state);
// Those that count as stored, and are dead or are referred to by a checkpoint that has ended.
std::vector<ObjectRow> ListDoomedObjects(Transaction& tx);
// In any state.
std::vector<ObjectRow> ListObjectsOfKind(Transaction& tx, std::string_view kind);
// The checkpoint's or upload's own objects of any kind that are in this state.
std::vector<ObjectRow> ListObjectsOf(Transaction& tx, const std::string& checkpoint,
                                     ObjectState state);
bool HasObject(Transaction& tx, ObjectState state);
bool HasDeadObject(Transaction& tx, const std::string& checkpoint, std::string_view kind);
// False if the row was already gone.
bool RemoveObject(Transaction& tx, const Hash& id);

// Makes the object live, and kills any other attempt at the same one.
void MarkLive(Transaction& tx, const ObjectRow& row, uint64_t bytes);
void MarkDead(Transaction& tx, const Hash& id);
void Tombstone(Transaction& tx, const Hash& id);
void ExpireTombstonesBefore(Transaction& tx, int64_t tombstoned_ms);
// Kills the attempts that are under way, or were cut off: one object's, one upload's, or all that
// are not of the spared kind.
void AbandonAttempt(Transaction& tx, const Hash& id);
void AbandonAttemptsOf(Transaction& tx, const std::string& checkpoint);
void AbandonAllAttempts(Transaction& tx, std::string_view spared_kind);

void AddReference(Transaction& tx, const std::string& checkpoint, const Hash& object);
std::vector<std::string> ListReferrers(Transaction& tx, const Hash& object);
// Forgets the checkpoint's segments, and kills the objects that nothing else refers to.
void DropReferences(Transaction& tx, const std::string& checkpoint);
// The size of the objects that these checkpoints refer to, and that no other upload or committed
// checkpoint does, nor with `trash_holds` any other in the trash. It is the same before and after
// their removal.
uint64_t BytesLeftBehindBy(Transaction& tx, std::span<const std::string> checkpoints,
                           bool trash_holds);

void InsertSegment(Transaction& tx, const SegmentRow& row);
std::optional<SegmentRow> FindSegment(Transaction& tx, const std::string& checkpoint,
                                      uint32_t number);
// By number.
std::vector<SegmentRow> ListSegments(Transaction& tx, const std::string& checkpoint);

}  // namespace tensorkeep::server
