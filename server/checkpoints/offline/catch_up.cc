#include "server/checkpoints/offline/catch_up.h"

#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/checkpoints/save/settle.h"

namespace tensorkeep::server {
namespace {

StatusOr<Reconciled> CatchUp(Store& store) {
  TK_ASSIGN_OR_RETURN(const Standing standing, store.journal().RefreshStanding());
  if (standing == Standing::kMoved)
    TK_RETURN_IF_ERROR(store.journal().TakeOwnership(/*by_force=*/false));
  return Reconcile(store, /*despite_gaps=*/false);
}

}  // namespace

StatusOr<Reconciled> StartUp(Store& store) {
  constexpr int kMostTries = 5;
  StatusOr<Reconciled> result = Reconciled();
  if (store.settings().shared) {
    // Servers that start together may abort each other's attempts, but one always makes progress.
    for (int i = 0; i < kMostTries; ++i) {
      result = CatchUp(store);
      if (!absl::IsAborted(result.status())) break;
    }
    TK_RETURN_IF_ERROR(result.status());
  } else {
    // Ignore errors, since a disk that takes no more writes can still be read. Both steps are
    // retried later.
    store.journal().Flush().IgnoreError();
    SettleCommits(store, Settling::kAll).IgnoreError();
  }
  TK_RETURN_IF_ERROR(Recover(store));
  return result;
}

StatusOr<std::optional<Reconciled>> KeepCurrent(Store& store) {
  Journal& journal = store.journal();
  Status flushed = journal.Flush();
  if (store.settings().shared && (journal.is_new_owner() || !journal.CheckLastStanding().ok()))
    return CatchUp(store);
  // A full store is still ready, since it can be read and deleted from.
  if (flushed.ok() || absl::IsResourceExhausted(flushed)) return std::nullopt;
  return flushed;
}

}  // namespace tensorkeep::server
