// Making a catalog from the objects alone.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/catalog/catalog.h"
#include "server/catalog/checkpoint_table.h"
#include "server/catalog/object_tables.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

// What the store says of itself.
struct Survey {
  struct Checkpoint {
    CheckpointRow row;  // Damaged, if its manifest or an index is.
    std::vector<SegmentRow> segments;
    std::set<Hash> references;
  };

  // By run, and in the order in which their saves began.
  std::vector<Checkpoint> checkpoints;
  std::map<Hash, ObjectRow> objects;
  // Why each commit record that cannot be read cannot.
  std::vector<std::string> unreadable_records;
  // What no checkpoint accounts for, such as the objects of saves that were in flight.
  std::vector<std::string> leftovers;
  uint64_t leftover_bytes = 0;
};

// Reads every commit record, manifest and index, but no chunk. Changes nothing.
StatusOr<Survey> SurveyObjects(ObjectStore& objects);

// Into an empty catalog. The leftovers get no rows, so nothing will delete them.
void InsertSurvey(Transaction& tx, const Survey& survey);

// DATA_LOSS if the store has a committed checkpoint that the catalog lacks. Such a catalog would
// tell a job that its run is new, and could collect what that checkpoint needs.
Status CheckCatalogIsComplete(Catalog& catalog, ObjectStore& objects);

}  // namespace tensorkeep::server
