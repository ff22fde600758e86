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
    // The row as of the commit, without labels. It is marked damaged if its manifest or an index
    // is.
    CheckpointRow row;
    std::vector<SegmentRow> segments;
    // All objects that the checkpoint refers to, by id.
    std::map<Hash, ObjectRow> objects;
  };

  // Sorted by run, and then by the order in which their saves began. A commit that was retried
  // across a crash leaves two records, and so may appear twice.
  std::vector<Checkpoint> checkpoints;
  // An error message for each commit record that cannot be read.
  std::vector<std::string> unreadable_records;
};

// The ids of the commit records among the names of a store's objects.
std::vector<Hash> RecordsAmong(std::span<const std::string> names);

// Reads no chunk, and changes nothing. Passes over a record that has been deleted.
StatusOr<Survey> SurveyRecords(ObjectStore& objects, std::span<const Hash> records);

}  // namespace tensorkeep::server
