#include "client/python/calls.h"

#include <chrono>
#include <future>

#include "client/formats/remedy.h"
#include "client/lib/exit_code.h"
#include "core/base/text.h"

namespace tensorkeep::python {

namespace py = pybind11;

namespace {

// Returns the advice to append to an error's message. Python's `push` and `pull` have few options,
// so most advice points to the command line.
std::string AdviceFor(const Status& error) {
  const std::optional<Remedy> remedy = RemedyOf(error);
  if (!remedy) return "";
  if (remedy == Remedy::kStateSourceOrder)
    return R"(; if it was saved on s390x, pass source_order="big", and otherwise "little")";
  return remedy == Remedy::kStoreOpaque
             ? "; the command `tensorkeep push --opaque` stores it as plain bytes"
             : "; the command `tensorkeep pull` has options for this, and names them";
}

}  // namespace

void Check(const Status& status) {
  if (status.ok()) return;
  const py::module_ errors = py::module_::import("tensorkeep.errors");
  py::object error = errors.attr("BY_EXIT_CODE")[py::int_(ExitCodeOf(status.code()))];
  if (absl::IsAborted(status)) error = errors.attr("ConflictError");
  py::set_error(error, (Printable(MessageOf(status)) + AdviceFor(status)).c_str());
  throw py::error_already_set();
}

void CheckNotForked() {
  static const pid_t kFirstUser = getpid();
  if (getpid() == kFirstUser) return;
  Check(Invalid(
      "this process was forked, as DataLoader workers are, from one that already used Tensorkeep; "
      "call it from the main process, or start workers with the method \"spawn\""));
}

void RunInterruptibly(absl::FunctionRef<void(const std::stop_token&)> work) {
  CheckNotForked();
  std::stop_source stop;
  std::future<void> done = std::async(std::launch::async, work, stop.get_token());
  const auto is_done = [&] {
    const py::gil_scoped_release release;
    return done.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
  };
  while (!is_done()) {
    if (PyErr_CheckSignals() == 0) continue;
    stop.request_stop();
    while (!is_done()) {
    }
    throw py::error_already_set();
  }
  done.get();
}

}  // namespace tensorkeep::python
