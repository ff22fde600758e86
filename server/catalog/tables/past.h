// The metrics of checkpoints that are gone for good, so that a run's curves outlive retention.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/manifest/name.h"
#include "server/catalog/transaction.h"
#include "tensorkeep/v1/journal.pb.h"

namespace tensorkeep::server {

// Also forgets the run's past checkpoints that lie over 100,000 commits before this one.
void InsertPast(Transaction& tx, const std::string& id, const v1::PastEntry& entry);

std::optional<v1::PastEntry> FindPast(Transaction& tx, const std::string& id);
// Returns the run's past checkpoints by their ids.
std::map<std::string, v1::PastEntry> ListPast(Transaction& tx, const Name& run);

void ForgetPast(Transaction& tx, const std::string& id);
void ForgetPastOfRun(Transaction& tx, const Name& run);

}  // namespace tensorkeep::server
