// Process-wide settings that suit gRPC to bulk data.
#pragma once

namespace tensorkeep::wire {

// Changes malloc's thresholds, Abseil's deadlock detection and the environment. Only a program's
// own main function may call this, since a library must leave those to its host. Call it before any
// use of gRPC, and before other threads start.
void TuneProcessForGrpc();

}  // namespace tensorkeep::wire
