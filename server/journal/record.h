// A record is one of the journal's objects. It holds the state of all subjects that changed in a
// span of revisions.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/catalog/tables/revisions.h"
#include "server/objects/object_store.h"
#include "tensorkeep/v1/journal.pb.h"

namespace tensorkeep::server {

// The revisions after `since`, up to and including `last`. A record is named after its span.
struct RevisionSpan {
  // Parses an object's name. Returns nothing if it is not a record's.
  static std::optional<RevisionSpan> OfObject(std::string_view name);
  std::string ObjectName() const;

  // A snapshot has every subject, so it needs no record before it.
  bool is_snapshot() const { return since == 0; }
  bool Contains(const RevisionSpan& other) const {
    return since <= other.since && other.last.number <= last.number;
  }
  bool operator==(const RevisionSpan&) const = default;

  uint64_t since = 0;
  Revision last;
};

// Writes the record durably and atomically.
Status WriteRecord(ObjectStore& folder, const RevisionSpan& span, const v1::JournalRecord& record);

// Returns DATA_LOSS if the record is missing, is corrupt, or was written under another name.
StatusOr<v1::JournalRecord> ReadRecord(ObjectStore& folder, const RevisionSpan& span);

}  // namespace tensorkeep::server
