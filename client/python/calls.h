// Calling the client from Python: without the GIL, open to Ctrl-C, and never after a fork.
#pragma once

#include <unistd.h>

#include <memory>
#include <stop_token>
#include <type_traits>

#include <absl/functional/function_ref.h>
#include <pybind11/pybind11.h>

#include "core/base/status.h"

namespace tensorkeep::python {

// Raises the exception of the status's exit code, unless it is OK.
void Check(const Status& status);

template <typename T>
T Unwrap(StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// gRPC's threads and locks do not survive a fork. Raises in the child of a process that has used
// it.
void CheckNotForked();

// Runs `work` on another thread. If a signal handler raises meanwhile, stops the work, waits for
// it, and passes that exception on.
void RunInterruptibly(absl::FunctionRef<void(const std::stop_token&)> work);

// The same for work that returns a Status or a StatusOr.
template <typename Work>
auto Call(Work work) {
  std::invoke_result_t<Work, std::stop_token> result;
  RunInterruptibly([&](const std::stop_token& stop) { result = work(stop); });
  if constexpr (std::is_same_v<decltype(result), Status>) {
    Check(result);
  } else {
    return Unwrap(std::move(result));
  }
}

// An object of the client that Python owns. A forked child abandons its copy, since destroying that
// would talk to the server, and wait for threads that the child does not have.
template <typename T>
class Held {
 public:
  explicit Held(std::unique_ptr<T> object) : object_(std::move(object)) {}
  Held(Held&&) = default;
  ~Held() { Close(); }

  T& get() const {
    if (!object_) Check(Invalid("it is closed"));
    return *object_;
  }

  void Close() {
    if (getpid() != process_) std::ignore = object_.release();
    object_.reset();
  }

 private:
  std::unique_ptr<T> object_;
  const pid_t process_ = getpid();
};

}  // namespace tensorkeep::python
