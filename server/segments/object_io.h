// Reads and writes the objects of the stored format in an object store.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/format/commit_record.h"
#include "core/format/index.h"
#include "core/format/objects.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

// Turns "not found" and "too short" into DATA_LOSS, since only damage can do that to an object that
// the catalog lists. The functions below report errors in this way.
Status MissingIsDamage(const Status& status, const std::string& name);

StatusOr<uint64_t> SizeOfObject(ObjectStore& objects, const std::string& name);

// Reads a range of an object.
StatusOr<std::string> ReadObject(ObjectStore& objects, const std::string& name, uint64_t offset,
                                 uint64_t size);

// Writes a whole object, durably.
Status WriteObject(ObjectStore& objects, const std::string& name, std::string_view bytes);

// Returns DATA_LOSS unless the stored index matches the location's checksum.
StatusOr<SegmentIndex> ReadIndex(ObjectStore& objects, const SegmentLocation& location);

// A commit record carries its own checksum, so this works without the catalog.
StatusOr<CommitRecord> ReadCommitRecord(ObjectStore& objects, const std::string& name);

}  // namespace tensorkeep::server
