#include "server/checkpoints/offline/catch_up.h"

#include "server/checkpoints/lifecycle/upkeep.h"
#include "server/checkpoints/save/settle.h"

namespace tensorkeep::server {
namespace {

StatusOr<Reconciled> CatchUp(Store& store) {
  TK_ASSIGN_OR_RETURN(const Standing standing, store.journal().Examine());
  const bool has_moved = standing == Standing::kMoved;
  if (has_moved) TK_RETURN_IF_ERROR(store.journal().TakeOwnership(/*by_force=*/false));
  return Reconcile(store, {.is_new_owner = has_moved});
}

}  // namespace

StatusOr<Reconciled> StartUp(Store& store) {
  constexpr int kMostTries = 5;
  StatusOr<Reconciled> result = Reconciled();
  if (store.settings().shared) {
    // Servers that start together get in each other's way, but one of them always gets on.
    for (int i = 0; i < kMostTries; ++i) {
      result = CatchUp(store);
      if (!absl::IsAborted(result.status())) break;
    }
    TK_RETURN_IF_ERROR(result.status());
  } else {
    // A disk that takes no more writes can still be read. Both are tried again later.
    store.journal().Flush().IgnoreError();
    SettleCommits(store, Settling::kAll).IgnoreError();
  }
  TK_RETURN_IF_ERROR(Recover(store));
  return result;
}

StatusOr<std::optional<Reconciled>> KeepCurrent(Store& store) {
  const Status flushed = store.journal().Flush();
  if (flushed.ok()) return std::nullopt;
  if (!store.settings().shared || store.journal().CheckLastStanding().ok()) return flushed;
  return CatchUp(store);
}

}  // namespace tensorkeep::server
