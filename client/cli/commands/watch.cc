#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fmt/ranges.h>

#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/near_names.h"
#include "client/cli/table.h"
#include "core/base/quantity.h"
#include "core/base/stop.h"
#include "core/manifest/name.h"

namespace tensorkeep::cli {
namespace {

using std::chrono::milliseconds;

bool IsOutputAPipe() {
  struct stat status = {};
  return fstat(STDOUT_FILENO, &status) == 0 && S_ISFIFO(status.st_mode);
}

bool HasReaderGone() {
  pollfd output = {.fd = STDOUT_FILENO};
  return poll(&output, 1, 0) > 0;
}

Status WaitUntilPipeIsRead(const std::stop_token& stop) {
  for (int unread = 0;
       ioctl(STDOUT_FILENO, FIONREAD, &unread) == 0 && unread > 0 && !HasReaderGone();)
    TK_RETURN_IF_ERROR(SleepFor(milliseconds(20), stop));
  return OkStatus();
}

// Returns nullopt once `timeout` has passed, or nobody is reading the output any more.
StatusOr<std::optional<v1::WatchResponse>> WaitForNext(Watcher& watcher,
                                                       std::optional<milliseconds> timeout,
                                                       const std::stop_token& stop) {
  constexpr milliseconds kSlice(1000);
  for (milliseconds left = timeout.value_or(milliseconds::max()); !HasReaderGone();
       left -= kSlice) {
    TK_ASSIGN_OR_RETURN(auto next, watcher.Next(std::min(left, kSlice), stop));
    if (next || left <= kSlice) return next;
  }
  return std::nullopt;
}

void Print(const Invocation& call, const v1::WatchResponse& next) {
  if (next.missed_count() > 0) {
    PrintNote(fmt::format("missed {} that had been removed{}{}",
                          Counted(next.missed_count(), "checkpoint"),
                          next.missed().empty() ? "" : ": ", fmt::join(next.missed(), ", ")));
  }
  if (call.json) {
    PrintJson(ToJson(next.checkpoint())
                  .Add("missed", next.missed())
                  .Add("missed_count", next.missed_count()));
  } else {
    PrintLine(next.checkpoint().name());
  }
  std::fflush(stdout);
}

Status RunWatch(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const auto count, call.Parse("--count", ParsePositive));
  TK_ASSIGN_OR_RETURN(const auto timeout, call.Parse("--timeout", ParseDuration));
  if (call.Has("--after") && call.Has("--existing"))
    return UsageError(Invalid("give either --after or --existing"));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Watcher> watcher,
                      call.client.Until(call.stop).Watch(
                          call.Get("RUN"), {call.Get("--after"), call.Has("--existing")}));
  NoteIfUnknown(call, call.Get("RUN"));

  // A program that reads from a pipe asks for the next checkpoint by reading its line. The watcher
  // has moved on by then, so the last one is kept open until that line has been read.
  std::unique_ptr<Checkpoint> in_use;
  for (uint64_t given = 0; given != count; ++given) {
    TK_ASSIGN_OR_RETURN(const auto next, WaitForNext(*watcher, timeout, call.stop));
    if (!next) break;
    Print(call, *next);
    if (!IsOutputAPipe()) continue;
    TK_RETURN_IF_ERROR(WaitUntilPipeIsRead(call.stop));
    // If it is damaged or has been deleted, the program finds that out by itself.
    const v1::CheckpointInfo& info = next->checkpoint();
    in_use = call.client.Open(NameById(info.name(), info.id()), call.stop).value_or(nullptr);
  }
  return OkStatus();
}

}  // namespace

Command WatchCommand() {
  return {"watch",
          "Print each new checkpoint of a run, and hold it until the next line is read",
          {{"RUN", "It need not exist yet"},
           {"--existing", "Start with the checkpoints that the run already has"},
           {"--after", "Go on after a checkpoint, whose cursor --json gave", "CURSOR"},
           {"--count", "End after this many", "N"},
           {"--timeout", "End once none has come for this long", "TIME"}},
          {"watch team/llama", "--json watch team/llama --existing --timeout 2h"},
          RunWatch};
}

}  // namespace tensorkeep::cli
