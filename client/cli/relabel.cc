#include "client/cli/relabel.h"

#include "client/cli/describe.h"
#include "client/cli/removals.h"
#include "client/cli/table.h"

namespace tensorkeep::cli {

Status Relabel(const Invocation& call, v1::LabelRequest request) {
  request.set_name(call.Get("NAME"));
  TK_ASSIGN_OR_RETURN(const v1::LabelResponse response, call.client.Label(request));
  const v1::CheckpointInfo& info = response.checkpoint();
  if (call.json) {
    PrintJson(ToJson(info).Add("removed", ToJson(response.removed())));
  } else {
    Say("{}: {}", info.name(),
        JoinRemarks({info.healthy() ? "healthy" : "not healthy", Remarks(info),
                     info.tags().empty() ? "" : "tagged " + FormatTags(info),
                     FormatMetrics(info)}));
    PrintRemovals(response.removed());
  }
  return OkStatus();
}

}  // namespace tensorkeep::cli
