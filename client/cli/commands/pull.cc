#include "client/transfer/pull.h"

#include "client/cli/command.h"
#include "client/cli/json.h"
#include "client/cli/progress_bar.h"
#include "client/cli/standard_output.h"
#include "client/cli/table.h"
#include "client/transfer/pull/recipe.h"
#include "core/base/quantity.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::cli {
namespace {

void PrintNotes(const std::vector<std::string>& left_out, const std::vector<std::string>& notes) {
  for (const std::string& item : left_out) PrintNote("left out " + item);
  for (const std::string& note : notes) PrintNote(note);
}

Status PullToStandardOutput(const Invocation& call, const Checkpoint& checkpoint,
                            const OutputOptions& options) {
  TK_ASSIGN_OR_RETURN(const Recipe recipe, MakeRecipe(checkpoint, "", options));
  if (recipe.folder || recipe.files.size() > 1) {
    return Invalid("{} is {}; give a path, or choose one file's format with --format",
                   checkpoint.info().name(), recipe.folder ? "a folder" : "several files");
  }
  PrintNotes(recipe.left_out, recipe.notes);
  return WriteToStandardOutput(checkpoint, recipe.files[0].output, call.stop);
}

StatusOr<OutputOptions> OutputOptionsOf(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const auto order, call.Parse("--byte-order", ParseByteOrder));
  TK_ASSIGN_OR_RETURN(const auto cast, call.Parse("--cast", ParseDtype));
  TK_ASSIGN_OR_RETURN(const auto max_shard_bytes, call.Parse("--max-shard-size", ParseSize));
  if (max_shard_bytes == 0U) return UsageError(Invalid("--max-shard-size must be more than 0"));
  return OutputOptions{.format = call.Get("--format"),
                       .only = call.All("--only"),
                       .cast = cast.value_or(v1::DTYPE_UNSPECIFIED),
                       .lossy = call.Has("--lossy"),
                       .order = order.value_or(kNativeOrder),
                       .strip_prefix = call.Get("--strip-prefix"),
                       .max_shard_bytes = max_shard_bytes.value_or(0),
                       .little_pickles = call.Has("--little-pickles"),
                       .order_is_asked = order.has_value(),
                       .as_model = call.Has("--as-model") || call.Has("--model"),
                       .model = call.Get("--model")};
}

Status LeaveOutDamage(const Invocation& call, const Checkpoint& checkpoint,
                      OutputOptions& options) {
  ProgressBar bar(call.stop);
  TK_ASSIGN_OR_RETURN(const Verification found,
                      call.client.Verify(checkpoint.info(), bar.control()));
  bar.Erase();
  for (const std::string& name : found.damaged_blobs)
    PrintNote("left out " + Quoted(name) + ", which is damaged");
  options.LeaveOut(found.damaged_blobs);
  return OkStatus();
}

Status RunPull(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(OutputOptions options, OutputOptionsOf(call));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> checkpoint,
                      call.client.Open(call.Get("NAME"), call.stop));
  if (call.Has("--skip-damaged")) TK_RETURN_IF_ERROR(LeaveOutDamage(call, *checkpoint, options));
  if (call.Get("PATH") == "-") return PullToStandardOutput(call, *checkpoint, options);

  ProgressBar bar(call.stop);
  TK_ASSIGN_OR_RETURN(const PullResult pulled,
                      Pull(*checkpoint, call.Get("PATH"), options, bar.control()));
  const std::string rate = bar.Finish(pulled.bytes);
  PrintNotes(pulled.left_out, pulled.notes);
  if (call.json) {
    PrintJson(JsonObject()
                  .Add("name", checkpoint->info().name())
                  .Add("digest", checkpoint->info().digest())
                  .Add("path", pulled.path.string())
                  .Add("file_count", pulled.file_count)
                  .Add("bytes", pulled.bytes)
                  .Add("spared_bytes", pulled.spared_bytes)
                  .Add("left_out", pulled.left_out)
                  .Add("notes", pulled.notes)
                  .Add("seconds", bar.seconds()));
  } else {
    Say("pulled {} to {}: {}, {}{}", checkpoint->info().name(), pulled.path.string(),
        Counted(pulled.file_count, "file"), rate,
        pulled.spared_bytes == 0
            ? ""
            : fmt::format("; fetched {}, and took the rest from the old file",
                          FormatSize(SaturatingSub(pulled.bytes, pulled.spared_bytes))));
  }
  return OkStatus();
}

}  // namespace

Command PullCommand() {
  return {
      "pull",
      "Write a checkpoint out as it was pushed, or in another format or byte order",
      {{"NAME", "Without a version, the latest"},
       {"PATH", "A file, a new folder, or - for standard output"},
       {"--as-model",
        "Write the folder that from_pretrained loads: weights, configuration and files"},
       {"--model", "The same, for the model at this path of the state", "PATH"},
       {"--format",
        "safetensors, torch, npz, npy, gguf or caffe2; by default, that of PATH's extension, "
        "or else as pushed",
        "FORMAT"},
       {"--byte-order", "For formats that allow both: native, little, big or source", "ORDER"},
       {"--only...", "Write only the blobs that match", "GLOB"},
       {"--strip-prefix", "Take this off the names that begin with it", "PREFIX"},
       {"--cast", "Have the server cast the floating-point tensors", "DTYPE"},
       {"--max-shard-size", "Past this, split safetensors into shards with an index", "SIZE"},
       {"--little-pickles", "For big-endian TorchScript that PyTorch 2.1 or later will load"},
       {"--skip-damaged", "Verify first; if any tensor is damaged, write the others to a new file"},
       {"--lossy",
        "Leave out what the format cannot hold, copy what cannot be converted, and list both"}},
      {"pull team/gpt2 ./gpt2", "pull team/llama@2000 ./llama --as-model",
       "pull team/resnet resnet.pt --byte-order big",
       "pull team/llama@healthy weights.safetensors --only 'model.*' --strip-prefix model. "
       "--cast bf16"},
      RunPull};
}

}  // namespace tensorkeep::cli
