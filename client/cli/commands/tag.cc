#include "client/cli/relabel.h"
#include "core/manifest/name.h"

namespace tensorkeep::cli {
namespace {

Status RunTag(const Invocation& call) {
  TK_RETURN_IF_ERROR(CheckTag(call.Get("TAG")));
  v1::LabelRequest request;
  *(call.Has("--remove") ? request.add_remove_tags() : request.add_add_tags()) = call.Get("TAG");
  return Relabel(call, request);
}

}  // namespace

Command TagCommand() {
  return {"tag",
          "Give a checkpoint a lasting name, which also keeps it from retention",
          {{"NAME", "Without a version, the latest"},
           {"TAG", "Moves here if another checkpoint of the run has it"},
           {"--remove", "Take the tag away"}},
          {"tag team/llama@2000 best", "tag team/llama@best best --remove"},
          RunTag};
}

}  // namespace tensorkeep::cli
