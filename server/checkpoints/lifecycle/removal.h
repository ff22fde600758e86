// The only code that ends a checkpoint or an upload. It changes rows and nothing else, so it is
// quick; the collector frees the bytes afterwards.
#pragma once

#include <string>
#include <string_view>

#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::server {

enum class Cause : uint8_t {
  // A Delete call names the checkpoint.
  kDeleted,
  kPurged,
  // A save, or an undeletion, takes its step or its tag.
  kOverwritten,
  // The checkpoint is superseded, and a save takes its step.
  kStepReused,
  // The checkpoint's commit was interrupted, and its run has changed since.
  kUnpublished,
  // No policy of its run keeps it.
  kRetention,
  // The last two causes are routine turnover. kPushedOut: later steps displace it under the counts
  // of the policy that it was saved under. kRotated: its trainer drops it.
  kPushedOut,
  kRotated,
};

// Removes a committed checkpoint. Its name stops resolving at once, but current readers can finish.
// It goes to the trash unless it is purged or the removal is routine turnover. `request_key`
// identifies the call that removes it, if any. Its metrics stay with its run, unless it is purged.
void Remove(Store& store, Transaction& tx, CheckpointRow row, Cause cause,
            const std::string& request_key);

// Describes what Remove would do or, for a checkpoint in the trash, what Purge would do. Changes
// nothing.
v1::Removal PreviewRemoval(const Store& store, Transaction& tx, const CheckpointRow& row,
                           Cause cause);

// Removes a checkpoint from the trash for good. Its metrics stay with its run.
void Purge(Store& store, Transaction& tx, CheckpointRow row, v1::Removal::Fate fate);

// Whether a commit of the upload has begun and not ended. Its record may be complete, so a timeout
// alone does not abort such an upload; SettleCommits decides.
bool HasOpenCommit(Transaction& tx, const CheckpointRow& upload);

// `reason` completes "it was ...".
void AbortUpload(Store& store, Transaction& tx, CheckpointRow upload, std::string_view reason);

}  // namespace tensorkeep::server
