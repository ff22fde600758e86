#include "core/wire/tuning.h"

#include <malloc.h>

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
}

}  // namespace tensorkeep::wire
