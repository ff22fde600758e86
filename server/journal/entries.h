// A subject's rows in the catalog as an entry of the journal, and back.
#pragma once

#include <string>

#include "server/catalog/tables/checkpoints.h"
#include "server/catalog/transaction.h"
#include "tensorkeep/v1/journal.pb.h"

namespace tensorkeep::server {

// It has no state if the catalog has nothing of the subject, or only an upload or an ended row.
v1::JournalEntry EntryOf(Transaction& tx, const std::string& subject);

// Makes the rows of a run, a project or a token what the entry says.
void RestoreScopeOrToken(Transaction& tx, const v1::JournalEntry& entry);

// Writes `row`, with all that the entry says of it, and its labels. No other row of its run may
// have the entry's sequence.
void RestoreCheckpoint(Transaction& tx, CheckpointRow row, const v1::CheckpointEntry& entry);

v1::Origin OriginOf(Transaction& tx, const CheckpointRow& row);

}  // namespace tensorkeep::server
