#include "core/wire/tuning.h"

#include <malloc.h>

#include <cstdlib>

#include <absl/synchronization/mutex.h>

#include "core/base/bytes.h"

namespace tensorkeep::wire {

void TuneProcessForGrpc() {
  // gRPC allocates its buffers anew for each read. By default glibc returns them to the kernel each
  // time, which costs a load a quarter of its time.
  mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 32 * kMiB);
  // Debian builds Abseil with deadlock detection on, which slows every lock in gRPC.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Connections keep their read buffers until the server's memory quota is used up, and only then
  // does gRPC take some back. So with a few hundred connections, the quota is always nearly full.
  // Current gRPC takes that for an emergency, and refuses all new connections and calls. Setting
  // its limits for that to twice the quota turns it off. The quota itself still holds.
  for (const char* limit :
       {"GRPC_EXPERIMENTAL_TARGET_MEMORY_PRESSURE", "GRPC_EXPERIMENTAL_MEMORY_PRESSURE_THRESHOLD"})
    setenv(limit, "2", /*replace=*/0);
}

}  // namespace tensorkeep::wire
