#include "client/transfer/pull.h"

#include "client/cli/command.h"
#include "client/cli/json.h"
#include "client/cli/progress_bar.h"
#include "client/cli/standard_output.h"
#include "client/cli/table.h"
#include "core/dtype.h"

namespace tensorkeep::cli {
namespace {

void NoteLeftOut(const std::vector<std::string>& left_out) {
  for (const std::string& item : left_out) PrintNote("left out " + item);
}

Status PullToStandardOutput(const Invocation& call, const Checkpoint& checkpoint,
                            const OutputOptions& options) {
  TK_ASSIGN_OR_RETURN(const OutputPlan plan, PlanOutput(checkpoint, "", options));
  if (plan.folder)
    return Invalid("{} is a folder; give a path, or choose one file's format with --format",
                   checkpoint.info().name());
  NoteLeftOut(plan.left_out);
  return WriteToStandardOutput(checkpoint, plan.files[0].pieces, call.stop);
}

Status RunPull(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const auto order, call.Parse("--byte-order", ParseByteOrder));
  TK_ASSIGN_OR_RETURN(const auto cast, call.Parse("--cast", ParseDtype));
  const OutputOptions options = {call.Get("--format"), call.All("--only"),
                                 cast.value_or(v1::DTYPE_UNSPECIFIED), call.Has("--lossy")};
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> checkpoint,
                      call.client.Open(call.Get("NAME"), call.stop));
  if (order == v1::BYTE_ORDER_BIG)
    PrintNote("safetensors files are little-endian by definition; `cat` gives big-endian values");
  if (call.Get("PATH") == "-") return PullToStandardOutput(call, *checkpoint, options);

  ProgressBar bar(call.stop);
  TK_ASSIGN_OR_RETURN(const PullResult pulled,
                      Pull(*checkpoint, call.Get("PATH"), options, bar.control()));
  const std::string rate = bar.Finish(pulled.bytes);
  NoteLeftOut(pulled.left_out);
  if (call.json) {
    PrintJson(JsonObject()
                  .Add("name", checkpoint->info().name())
                  .Add("digest", checkpoint->info().digest())
                  .Add("path", pulled.path.string())
                  .Add("file_count", pulled.file_count)
                  .Add("bytes", pulled.bytes)
                  .Add("left_out", pulled.left_out)
                  .Add("seconds", bar.seconds()));
  } else {
    Say("pulled {} to {}: {}, {}", checkpoint->info().name(), pulled.path.string(),
        Counted(pulled.file_count, "file"), rate);
  }
  return OkStatus();
}

}  // namespace

Command PullCommand() {
  return {"pull",
          "Write a checkpoint out as it was pushed, or as one file",
          {{"NAME", "Without a version, the latest"},
           {"PATH", "A file, a new folder, or - for standard output"},
           {"--format", "By default, that of PATH's extension, or else as pushed", "safetensors"},
           {"--byte-order", "For formats that allow both: native, little, big or source", "ORDER"},
           {"--only...", "Write only the blobs that match", "GLOB"},
           {"--cast", "Have the server cast the floating-point tensors", "DTYPE"},
           {"--lossy", "Leave out, and list, what the format cannot hold"}},
          {"pull team/gpt2 ./gpt2",
           "pull team/llama@healthy weights.safetensors --only 'model.*' --cast bf16"},
          RunPull};
}

}  // namespace tensorkeep::cli
