// Runs as the Hub's repositories, and their checkpoints as its commits.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "client/gateway/callers.h"
#include "client/transfer/virtual_folder.h"

namespace tensorkeep {

// A checkpoint, as this gateway serves it.
struct Snapshot {
  // Returns 40 hex digits that differ whenever the file's bytes do.
  std::string TagOf(std::string_view path) const;

  std::string commit;
  std::unique_ptr<const VirtualFolder> folder;
};

// Keeps each snapshot open for a minute after its last use, so that a download of several files
// can finish although retention has removed the checkpoint. Safe to use from several threads.
class Repositories {
 public:
  // `variant` has the byte order, the cast and the model to serve.
  Repositories(OutputOptions variant, std::function<void(const std::string&)> log,
               std::stop_token stop);

  // Returns 40 hex digits: the checkpoint's id, and then a mark of the variant.
  std::string CommitOf(const v1::CheckpointInfo& checkpoint) const {
    return checkpoint.id() + variant_mark_;
  }

  // A revision is "main" for the latest, a commit, or any version of a name.
  StatusOr<std::shared_ptr<const Snapshot>> Open(const GatewayCaller& caller,
                                                 const std::string& run,
                                                 const std::string& revision);

  // Makes the next Open start anew. Call it after a read has failed.
  void Forget(const GatewayCaller& caller, const Snapshot& snapshot);

 private:
  StatusOr<std::shared_ptr<const Snapshot>> OpenById(const GatewayCaller& caller,
                                                     const std::string& run, const std::string& id);

  const OutputOptions variant_;
  const std::string variant_mark_;
  const std::function<void(const std::string&)> log_;
  const std::stop_token stop_;
  IdleCache<Snapshot> open_;
};

}  // namespace tensorkeep
