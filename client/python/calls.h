// Calling the client from Python: with the GIL released, interruptible by Ctrl-C, and never after a
// fork.
#pragma once

#include <unistd.h>

#include <memory>
#include <stop_token>
#include <type_traits>

#include <absl/functional/function_ref.h>
#include <pybind11/pybind11.h>

#include "client/lib/client.h"
#include "core/base/status.h"

namespace tensorkeep::python {

// Raises the Python exception that corresponds to `status`, unless it is OK.
void Check(const Status& status);

template <typename T>
T Unwrap(StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// Raises an exception if this process was forked from one that had used gRPC, whose threads and
// locks do not survive a fork.
void CheckNotForked();

// Cancels the calls that a Python thread makes between Enter and Exit. They raise CancelledError.
class Cancellation {
 public:
  void Enter() const;
  static void Exit();
  // Any thread may call this.
  void Cancel() const { source_.request_stop(); }

 private:
  mutable std::stop_source source_;
};

// Runs `work` on another thread. If a signal handler raises meanwhile, stops the work, waits for
// it, and passes that exception on.
void RunInterruptibly(absl::FunctionRef<void(const std::stop_token&)> work);

// Runs `work` through RunInterruptibly. It returns a Status or a StatusOr, whose error is raised
// and whose value is returned.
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

// A client object that Python owns. A forked child leaks its copy, because the destructor would
// call the server and wait for threads that the child does not have.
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

using HeldClient = Held<Client>;

// Calls a Client method that takes no stop token of its own, so that Ctrl-C can still cancel it.
template <typename Method, typename... Arguments>
auto CallInterruptibly(const HeldClient& self, Method method, const Arguments&... arguments) {
  return Call([&](const std::stop_token& stop) {
    return std::invoke(method, self.get().Until(stop), arguments...);
  });
}

}  // namespace tensorkeep::python
