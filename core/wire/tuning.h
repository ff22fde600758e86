// Process-wide settings that make gRPC faster.
#pragma once

namespace tensorkeep::wire {

// Changes malloc's thresholds and Abseil's deadlock detection. Only a program's own main function
// may call this, since a library must leave those to its host.
void TuneProcessForGrpc();

}  // namespace tensorkeep::wire
