// The only code that ends a checkpoint or an upload. It changes rows and nothing else, so it is
// quick; the collector frees the bytes afterwards.
#pragma once

#include <string>
#include <string_view>

#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::server {

enum class Cause : uint8_t {
  // An order names the checkpoint.
  kDeleted,
  kPurged,
  // A save, or an undeletion, takes its step or its tag.
  kOverwritten,
  // It is superseded, and a save takes its step.
  kStepReused,
  // Its commit was cut off, and its run has changed since.
  kUnpublished,
  // No policy of its run keeps it.
  kRetention,
  // These two are routine turnover: a later step pushes it out by the counts of the policy under
  // which it was saved, or its trainer drops it.
  kPushedOut,
  kRotated,
};

// Takes a committed checkpoint's name away, at once for all who look for it; its readers read on.
// It goes to the trash unless it is purged or the removal is routine turnover. `request_key` is
// that of the call that removes it, if any.
void Remove(Store& store, Transaction& tx, CheckpointRow row, Cause cause,
            const std::string& request_key);

// What Remove would do or, to one in the trash, Purge. Changes nothing.
v1::Removal Foresee(const Store& store, Transaction& tx, const CheckpointRow& row, Cause cause);

// Ends a checkpoint that is in the trash.
void Purge(Store& store, Transaction& tx, CheckpointRow row, v1::Removal::Fate fate);

// Whether a commit of the upload has begun and not ended. Its record may be whole, so silence
// alone does not end such an upload; save/settle.h looks into it.
bool HasOpenCommit(Transaction& tx, const CheckpointRow& upload);

// `reason` completes "it was ...".
void AbortUpload(Store& store, Transaction& tx, CheckpointRow upload, std::string_view reason);

}  // namespace tensorkeep::server
