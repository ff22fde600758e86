// One of the journal's objects: the state of all subjects that changed in a span of revisions.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/catalog/tables/revisions.h"
#include "server/objects/object_store.h"
#include "tensorkeep/v1/journal.pb.h"

namespace tensorkeep::server {

// The revisions after `since`, up to and including `last`. It is a record's name.
struct Span {
  // Empty unless `name` is that of a record.
  static std::optional<Span> OfObject(std::string_view name);
  std::string ObjectName() const;

  // A snapshot has every subject, so it needs no record before it.
  bool is_snapshot() const { return since == 0; }
  bool Contains(const Span& other) const {
    return since <= other.since && other.last.number <= last.number;
  }
  bool operator==(const Span&) const = default;

  uint64_t since = 0;
  Revision last;
};

// Durably, and all at once.
Status WriteRecord(ObjectStore& folder, const Span& span, const v1::JournalRecord& record);

// DATA_LOSS if it is missing, or is not what was written under that name.
StatusOr<v1::JournalRecord> ReadRecord(ObjectStore& folder, const Span& span);

}  // namespace tensorkeep::server
