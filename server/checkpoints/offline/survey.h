// Reading what commit records, manifests and indexes say of their checkpoints.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "server/catalog/tables/checkpoints.h"
#include "server/catalog/tables/objects.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

struct Survey {
  struct Checkpoint {
    // As committed, and without labels. Damaged, if its manifest or an index is.
    CheckpointRow row;
    std::vector<SegmentRow> segments;
    // All that it refers to, by id.
    std::map<Hash, ObjectRow> objects;
  };

  // By run, and in the order in which their saves began. A commit that was repeated across a crash
  // leaves two records, and so may be here twice.
  std::vector<Checkpoint> checkpoints;
  // Why each commit record that cannot be read cannot.
  std::vector<std::string> unreadable_records;
};

// The ids of the commit records among the names of a store's objects.
std::vector<Hash> RecordsAmong(std::span<const std::string> names);

// Reads no chunk, and changes nothing. Passes over a record that has been deleted.
StatusOr<Survey> SurveyRecords(ObjectStore& objects, std::span<const Hash> records);

}  // namespace tensorkeep::server
