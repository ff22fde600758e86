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

// Ends a checkpoint that is in the trash.
void Purge(Store& store, Transaction& tx, CheckpointRow row, v1::Removal::Fate fate);

// `reason` completes "it was ...".
void AbortUpload(Store& store, Transaction& tx, CheckpointRow upload, std::string_view reason);

}  // namespace tensorkeep::server
