// Telling a caller what its call removed.
#pragma once

#include <string>
#include <vector>

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::server {

// The key under which a call's removals are recorded. It is the same for a repeat of the call, if
// the client gave a key.
std::string RequestKeyFor(const std::string& clients_key);

// The checkpoints of `scope`, a run or a project, that were removed under that key.
std::vector<CheckpointRow> ListRemoved(Transaction& tx, const Name& scope,
                                       const std::string& request_key);

// Ends a transaction that may have removed checkpoints: sees whether the disk has room to keep
// them, and describes them all.
StatusOr<v1::Removals> ConcludeRemovals(Store& store, Transaction& tx, const Name& scope,
                                        const std::string& request_key);

// The second half of that, which only reads.
v1::Removals DescribeRemovals(const Store& store, Transaction& tx, const Name& scope,
                              const std::string& request_key);

std::vector<std::string> IdsOf(const v1::Removals& removals);

// For a call with one response. Keeps the count, and as many checkpoints as fit in a message.
v1::Removals Shortened(const v1::Removals& all);

// For a call that streams responses with the field `removed`.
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
