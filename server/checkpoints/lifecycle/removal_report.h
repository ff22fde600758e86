// Telling a caller what its call removed.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::server {

// Returns the key under which a call's removals are recorded. If the client gave a key, a retry of
// the call gets the same one.
std::string RequestKeyFor(const std::string& clients_key);

// The checkpoints of `scope`, a run or a project, that were removed under that key.
std::vector<CheckpointRow> ListRemoved(Transaction& tx, const Name& scope,
                                       const std::string& request_key);

// Call this last in a transaction that may have removed checkpoints. It trims the trash if the disk
// is nearly full, and then describes the removals.
StatusOr<v1::Removals> ConcludeRemovals(Store& store, Transaction& tx, const Name& scope,
                                        const std::string& request_key);

// Describes the removals that were recorded under that key. Writes nothing.
v1::Removals DescribeRemovals(const Store& store, Transaction& tx, const Name& scope,
                              const std::string& request_key);

std::vector<std::string> IdsOf(const v1::Removals& removals);

// Keeps the total count, but only as many checkpoints as fit in one response.
v1::Removals TruncateRemovals(const v1::Removals& all);

// Adds the removals to a stream of responses that have the field `removed`.
template <typename Response>
Status AddRemovals(const v1::Removals& all, Pager<Response>& pager) {
  pager.page().mutable_removed()->set_count(all.count());
  pager.page().mutable_removed()->set_trash_seconds(all.trash_seconds());
  pager.page().mutable_removed()->set_is_whole_trash(all.is_whole_trash());
  for (const v1::Removal& removal : all.checkpoints())
    TK_RETURN_IF_ERROR(pager.Added(*pager.page().mutable_removed()->add_checkpoints() = removal));
  return OkStatus();
}

}  // namespace tensorkeep::server
