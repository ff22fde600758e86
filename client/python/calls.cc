#include "client/python/calls.h"

#include <chrono>
#include <future>

#include "client/formats/remedy.h"
#include "client/lib/exit_code.h"
#include "core/base/text.h"

namespace tensorkeep::python {

namespace py = pybind11;

namespace {

// Set between Cancellation::Enter and Exit.
thread_local std::stop_token stop_of_thread;

std::string_view ArgumentsFor(Remedy remedy) {
  switch (remedy) {
    case Remedy::kStoreOpaque:
      return "opaque=True stores it as plain bytes";
    case Remedy::kStateSourceOrder:
      return R"(if it was saved on s390x, pass source_order="big", and otherwise "little")";
    case Remedy::kChooseTensors:
      return "choose tensors with `only`";
    case Remedy::kWriteEachTensor:
      return R"(only="*" writes each tensor by itself)";
    case Remedy::kChooseOrAcceptLoss:
      return "choose tensors by name with `only`, or leave it out with lossy=True";
    case Remedy::kCopyUnconverted:
      return "lossy=True copies it unconverted, and `only` with a file's path writes just the "
             "tensors that you name";
    case Remedy::kWidenOrAcceptLoss:
      return R"(widen it with cast="float32", choose tensors with `only`, or leave it out with lossy=True)";
    case Remedy::kKeepSourceOrder:
      return R"(byte_order="source" gives the file as it was pushed)";
    case Remedy::kNameModel:
      return "name one with `model`";
    case Remedy::kConvertToTorch:
      return R"(format="torch" converts it, with lossy=True if something must be left out, and )"
             R"(byte_order="source" gives the file as it was pushed)";
  }
  return "";
}

// Returns the advice to append to an error's message.
std::string AdviceFor(const Status& error) {
  const std::optional<Remedy> remedy = RemedyOf(error);
  return remedy ? fmt::format("; {}", ArgumentsFor(*remedy)) : "";
}

}  // namespace

void Check(const Status& status) {
  if (status.ok()) return;
  const py::module_ errors = py::module_::import("tensorkeep.errors");
  py::object error = errors.attr("BY_EXIT_CODE")[py::int_(ExitCodeOf(status.code()))];
  if (absl::IsAborted(status)) error = errors.attr("ConflictError");
  if (absl::IsFailedPrecondition(status)) error = errors.attr("PreconditionError");
  if (absl::IsCancelled(status)) error = errors.attr("CancelledError");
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

void Cancellation::Enter() const { stop_of_thread = source_.get_token(); }

void Cancellation::Exit() { stop_of_thread = {}; }

void RunInterruptibly(absl::FunctionRef<void(const std::stop_token&)> work) {
  CheckNotForked();
  if (stop_of_thread.stop_requested()) Check(absl::CancelledError("cancelled"));
  std::stop_source stop;
  const std::stop_callback on_cancel(stop_of_thread, [&] { stop.request_stop(); });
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
