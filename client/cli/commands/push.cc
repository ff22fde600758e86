#include "client/cli/command.h"
#include "client/cli/save_flags.h"
#include "client/transfer/files/unread.h"

namespace tensorkeep::cli {
namespace {

Status RunPush(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(SaveOptions options, SaveOptionsOf(call));
  // Do not resume with --abort-older, which asks to abort the dead upload at once.
  options.resume = !options.abort_older;
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Source> source, OpenInput(call));
  std::vector<std::string> unread;
  if (!call.Has("--opaque")) {
    TK_ASSIGN_OR_RETURN(unread, FindUnreadWeights(*source));
  }
  const auto save = [&](const SaveOptions& watched) {
    return call.client.Save(call.Get("NAME"), *source, watched);
  };
  return SaveAndReport(call, "pushed", std::move(options), save, unread);
}

}  // namespace

Command PushCommand() {
  return {
      "push",
      "Store a file, a sharded set or a folder as a checkpoint",
      WithPushFlags(
          {{"PATH", "A model file, the index of a sharded set, a folder, or - for standard input"},
           {"NAME", "Without a step, the run's next"}}),
      {"push ./gpt2 team/gpt2",
       "push model.safetensors team/llama@2000 --compress --metric loss=2.31"},
      RunPush};
}

}  // namespace tensorkeep::cli
