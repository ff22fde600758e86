#include "server/checkpoints/lifecycle/trash_clock.h"

#include <algorithm>
#include <cstdlib>

#include "server/catalog/tables/trash.h"

namespace tensorkeep::server {
namespace {

int64_t StepMs(const Store& store) {
  const std::chrono::milliseconds trash_for = store.settings().trash_for;
  return std::clamp<int64_t>(trash_for.count() / 20, 1000, 30'000);
}

int64_t TrashForUs(const Store& store) {
  // Cap the duration, since a much longer one would overflow in microseconds.
  constexpr std::chrono::seconds kForever = std::chrono::years(100'000);
  return std::chrono::microseconds(std::min(store.settings().trash_for, kForever)).count();
}

}  // namespace

int64_t ReadTrashClock(const Store& store, Transaction& tx) {
  // A busy server may be late by some steps.
  constexpr int64_t kMostSteps = 5;
  const TrashClockRow clock = GetTrashClock(tx);
  const int64_t passed_ms = tx.now_ms() - clock.read_ms;
  const bool jumped = passed_ms < 0 || passed_ms > kMostSteps * StepMs(store);
  return clock.elapsed_us + (jumped ? 0 : 1000 * passed_ms);
}

int64_t AdvanceTrashClock(const Store& store, Transaction& tx) {
  const int64_t elapsed_us = ReadTrashClock(store, tx) + 1;
  PutTrashClock(tx, {elapsed_us, tx.now_ms()});
  return elapsed_us;
}

bool IsTrashClockDue(const Store& store, Transaction& tx) {
  const TrashClockRow clock = GetTrashClock(tx);
  return std::abs(tx.now_ms() - clock.read_ms) >= StepMs(store) &&
         HasMovedAfter(tx, clock.elapsed_us - TrashForUs(store));
}

int64_t TrashCutoff(const Store& store, Transaction& tx) {
  return ReadTrashClock(store, tx) - TrashForUs(store);
}

}  // namespace tensorkeep::server
