// Readers' leases. An expired lease stays in force until it is removed, so its holder can renew it
// a little late.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// Adds the lease, or extends it.
void PutLease(Transaction& tx, const std::string& id, const std::string& checkpoint,
              int64_t until_ms);
void RemoveLease(Transaction& tx, const std::string& id);
// These three cover the watchers of watchers.h too.
void RemoveExpiredLeases(Transaction& tx);
bool HasExpiredLease(Transaction& tx);
void ExtendAllLeases(Transaction& tx, int64_t until_ms);

// Returns the id of the checkpoint that the lease holds.
std::optional<std::string> FindLease(Transaction& tx, const std::string& id);
bool IsBeingRead(Transaction& tx, const std::string& checkpoint);
// The ids of all checkpoints that are being read.
std::vector<std::string> ListBeingRead(Transaction& tx);

}  // namespace tensorkeep::server
