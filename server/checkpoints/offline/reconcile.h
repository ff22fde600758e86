// Bringing an empty or out-of-date catalog into line with its store.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/state/store.h"

namespace tensorkeep::server {

struct Reconciled {
  // The journal had changes that the catalog lacked.
  bool was_behind = false;
  bool is_new_owner = false;
  // Without a journal, as in a store of version 1, only the checkpoints themselves can be
  // recovered.
  bool has_journal = false;
  uint64_t added_count = 0;
  // Descriptions of the checkpoints, and of the parts of the journal, that could not be recovered.
  std::vector<std::string> lost_checkpoints;
  std::vector<std::string> lost_history;
};

// The catalog must own the store. If it is behind, it gets every checkpoint, label, setting and
// token that the store has. Its own changes since then, none of which was acknowledged, are
// dropped, except for revocations. In any case it imports the commit records that it lacks, and
// their commits are settled. A journal with a gap gives DATA_LOSS, unless `despite_gaps` is set.
// Other servers may be running. On ABORTED, the caller should retry.
StatusOr<Reconciled> Reconcile(Store& store, bool despite_gaps);

// DATA_LOSS if the store has a commit record that the catalog lacks. Such a catalog would tell a
// job that its run is new, and could collect what that checkpoint needs.
Status CheckCatalogIsComplete(Catalog& catalog, ObjectStore& objects);

// The names of the objects that the catalog knows nothing of, and so never deletes.
StatusOr<std::vector<std::string>> ListLeftovers(Store& store);

}  // namespace tensorkeep::server
