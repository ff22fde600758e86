#include "client/lib/step_ranges.h"

#include <algorithm>

#include "core/base/text.h"

namespace tensorkeep {

StatusOr<std::optional<StepRange>> StepsNamedBy(const Client& client, const std::string& name,
                                                bool in_trash) {
  const size_t at = name.find('@');
  const std::optional<StepRange> steps =
      at == std::string::npos ? std::nullopt
                              : ParseStepRange(std::string_view(name).substr(at + 1));
  if (!steps) return std::nullopt;
  if (ParseName(name).ok()) {
    const auto tagged = in_trash ? client.ListDeleted(name) : client.List(name);
    if (!absl::IsNotFound(tagged.status())) TK_RETURN_IF_ERROR(tagged.status());
    if (tagged.ok() && !tagged->empty()) return std::nullopt;
  }
  if (steps->first <= steps->last) return steps;
  return Invalid("the range in {} goes backwards; give its lower step first", Quoted(name));
}

StatusOr<v1::UndeleteResponse> UndeleteSteps(const Client& client,
                                             const v1::UndeleteRequest& request, StepRange steps) {
  if (request.overwrite()) return Invalid("only one checkpoint at a time can overwrite another");
  TK_ASSIGN_OR_RETURN(std::vector<v1::CheckpointInfo> trash,
                      client.ListDeleted(request.name().substr(0, request.name().find('@') + 1)));
  // The one that began last gets any contested step or tag.
  std::ranges::reverse(trash);
  v1::UndeleteResponse all;
  for (const v1::CheckpointInfo& info : trash) {
    TK_ASSIGN_OR_RETURN(const Name name, ParseName(info.name()));
    if (name.step < steps.first || name.step > steps.last) continue;
    TK_ASSIGN_OR_RETURN(const v1::UndeleteResponse one,
                        client.Undelete(NameById(info.name(), info.id())));
    AddUndeleted(one, all);
  }
  if (all.checkpoints().empty())
    return NotFound("the trash has nothing of {}", Printable(request.name()));
  std::reverse(all.mutable_checkpoints()->begin(), all.mutable_checkpoints()->end());
  return all;
}

void AddUndeleted(v1::UndeleteResponse one, v1::UndeleteResponse& all) {
  one.set_unkept_count(all.unkept_count() + one.unkept_count());
  one.mutable_removed()->set_count(all.removed().count() + one.removed().count());
  one.mutable_removed()->clear_is_whole_trash();
  all.MergeFrom(one);
}

}  // namespace tensorkeep
