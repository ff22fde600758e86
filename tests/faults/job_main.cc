// A training job's use of the store, for the tests to kill or to crowd.
//
//   tensorkeep-job SERVER work RUN STEP [UPLOAD]   saves from that step on, at first into UPLOAD
//   tensorkeep-job SERVER check NAME...            reads each, and checks every byte
//   tensorkeep-job SERVER once NAME MIB            saves when its input ends, and stays connected
//
// `work` prints a line before and after each thing that it does. A run whose name starts with
// "reuse" borrows chunks; the others send all of theirs, so that resending can be counted.
#include <unistd.h>

#include "core/base/quantity.h"
#include "tests/faults/harness/sample.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

constexpr uint32_t kWeightsBytes = 12 * kMiB;
constexpr uint32_t kKept = 3;

// In one write, so that a kill leaves no half line.
template <typename... Args>
void Report(fmt::format_string<Args...> format, Args&&... args) {
  const std::string line = fmt::format(format, std::forward<Args>(args)...) + "\n";
  if (write(STDOUT_FILENO, line.data(), line.size()) < 0) _exit(1);
}

Status Check(const Client& client, const std::string& name) {
  TK_ASSIGN_OR_RETURN(const Sample::Seed seed, Sample::ReadAndCheck(client, name));
  return name.ends_with(fmt::format("@{}", seed.number))
             ? OkStatus()
             : Invalid("{} has the bytes of step {}", name, seed.number);
}

Status SaveStep(const Client& client, const std::string& run, uint32_t step, std::string id) {
  const Sample sample({.number = step, .weights_bytes = kWeightsBytes});
  if (id.empty()) {
    Report("saving {}", step);
    TK_ASSIGN_OR_RETURN(Upload begun,
                        client.Begin(fmt::format("{}@{}", run, step), sample.source().manifest(),
                                     {.abort_older = true}));
    begun.Detach();
    id = begun.id();
    Report("begun {} {}", step, id);
  }
  Upload upload = client.Join(id);
  const Control control = {.on_progress = [&](Progress progress) {
    Report("progress {} {}", step, progress.done_bytes);
  }};
  TK_ASSIGN_OR_RETURN(const uint64_t sent_bytes,
                      upload.Write(sample.source(), std::nullopt,
                                   {.reuse = run.starts_with("reuse"), .control = control}));
  Report("sent {} {}", step, sent_bytes);
  TK_RETURN_IF_ERROR(upload.Commit().status());
  Report("saved {}", step);
  return OkStatus();
}

Status Work(const Client& client, const std::string& run, uint32_t step, std::string id) {
  for (;; ++step) {
    TK_RETURN_IF_ERROR(SaveStep(client, run, step, std::exchange(id, "")));
    TK_RETURN_IF_ERROR(Check(client, fmt::format("{}@{}", run, step)));
    if (run.starts_with("reuse")) continue;  // It has a retention policy.
    TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> listed, client.List(run + "@"));
    for (size_t i = 0; i + kKept < listed.size(); ++i) {
      const std::string old_step = listed[i].name().substr(listed[i].name().find('@') + 1);
      Report("deleting {}", old_step);
      TK_RETURN_IF_ERROR(client.Delete(listed[i].name()).status());
      Report("deleted {}", old_step);
    }
  }
}

// Every tensor has the same bytes, so that a thousand of these fit into memory.
Status SaveOnce(const Client& client, const std::string& name, uint64_t mebibytes) {
  const std::string values = RandomBytes(kMiB, 1);
  CheckpointBuilder builder;
  for (uint64_t i = 0; i < mebibytes; ++i)
    builder.AddTensor(std::to_string(i), v1::DTYPE_UINT8, {kMiB}, AsBytes(values));
  Report("ready");
  std::getchar();
  TK_RETURN_IF_ERROR(client.Save(name, Must(builder.Build())).status());
  Report("saved");
  while (true) pause();
}

Status Run(const std::vector<std::string>& arguments) {
  const Client client({.server = arguments.at(0), .connect_for = std::chrono::minutes(1)});
  if (arguments.at(1) == "once")
    return SaveOnce(client, arguments.at(2), ParseUnsigned(arguments.at(3)).value());
  if (arguments[1] == "work") {
    return Work(client, arguments.at(2), ParseUnsigned(arguments.at(3)).value(),
                arguments.size() > 4 ? arguments[4] : "");
  }
  for (const std::string& name : std::span(arguments).subspan(2))
    TK_RETURN_IF_ERROR(Check(client, name));
  return OkStatus();
}

}  // namespace
}  // namespace tensorkeep

int main(int argc, char** argv) {
  const tensorkeep::Status status = tensorkeep::Run({argv + 1, argv + argc});
  if (!status.ok()) tensorkeep::Report("failed {}", status.ToString());
  return status.ok() ? 0 : 1;
}
