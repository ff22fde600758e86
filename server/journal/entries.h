// Converts between a subject's rows in the catalog and its journal entry.
#pragma once

#include <string>

#include "server/catalog/tables/checkpoints.h"
#include "server/catalog/transaction.h"
#include "tensorkeep/v1/journal.pb.h"

namespace tensorkeep::server {

// Returns the subject's entry. The entry has no state if the catalog has no rows for the subject,
// or only an upload or an ended row.
v1::JournalEntry EntryOf(Transaction& tx, const std::string& subject);

// Sets the rows of any subject but a checkpoint to match the entry.
void RestoreSubject(Transaction& tx, const v1::JournalEntry& entry);

// Writes `row`, updated from the entry, along with the entry's labels. No other row of its run may
// have the entry's sequence.
void RestoreCheckpoint(Transaction& tx, CheckpointRow row, const v1::CheckpointEntry& entry);

v1::Origin OriginOf(Transaction& tx, const CheckpointRow& row);

}  // namespace tensorkeep::server
