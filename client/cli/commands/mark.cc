#include "client/cli/relabel.h"

namespace tensorkeep::cli {
namespace {

Status RunMark(const Invocation& call) {
  const std::string mark = call.Get("MARK");
  if (mark != "bad" && mark != "good")
    return UsageError(Invalid("the mark {} is neither bad nor good", Quoted(mark)));
  v1::LabelRequest request;
  request.set_marked_bad(mark == "bad");
  return Relabel(call, request);
}

}  // namespace

Command MarkCommand() {
  return {"mark",
          "Mark a checkpoint as bad, so that @healthy and a restore pass over it",
          {{"NAME", "Without a version, the latest"},
           {"MARK",
            "bad or good. Good takes a bad mark back, and accepts Inf that a tensor has gained"}},
          {"mark team/llama@2000 bad"},
          RunMark};
}

}  // namespace tensorkeep::cli
