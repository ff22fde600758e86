#include <map>

#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/near_names.h"
#include "client/cli/removals.h"
#include "client/cli/table.h"
#include "client/lib/policy_text.h"
#include "core/base/quantity.h"

namespace tensorkeep::cli {
namespace {

StatusOr<v1::RetainRequest> RetainRequestOf(const Invocation& call) {
  v1::RetainRequest request;
  request.set_scope(call.Get("RUN"));
  TK_ASSIGN_OR_RETURN(const auto last, call.Parse("--last", ParsePositive));
  TK_ASSIGN_OR_RETURN(const auto every, call.Parse("--every", ParsePositive));
  TK_ASSIGN_OR_RETURN(const auto best, call.Parse("--best", ParsePositive));
  TK_ASSIGN_OR_RETURN(const auto max_age, call.Parse("--max-age", ParseDuration));
  if (max_age && max_age->count() == 0) return UsageError(Invalid("--max-age must be at least 1s"));
  if (call.Has("--higher-is-better") && !best)
    return UsageError(Invalid("--higher-is-better goes with --best"));
  const int choices = (last || every || best || max_age ? 1 : 0) + (call.Has("--all") ? 1 : 0) +
                      (call.Has("--clear") ? 1 : 0);
  if (choices > 1) return UsageError(Invalid("give rules, --all or --clear, and only one of them"));

  if (last) request.mutable_policy()->set_last(*last);
  if (every) request.mutable_policy()->set_every(*every);
  if (max_age) request.mutable_policy()->set_max_age_seconds(max_age->count());
  if (best) {
    request.mutable_policy()->set_best(*best);
    request.mutable_policy()->set_metric(call.All("--best").back());
    request.mutable_policy()->set_higher_is_better(call.Has("--higher-is-better"));
  }
  if (call.Has("--all")) request.mutable_policy();
  if (call.Has("--clear")) request.set_remove_policy(true);
  // Without a new policy, the command only shows the current one, and must delete nothing.
  request.set_dry_run(call.Has("--dry-run") || choices == 0);
  return request;
}

JsonObject RulesAsJson(const v1::RetentionPolicy& policy) {
  return JsonObject()
      .Add("last", policy.last())
      .Add("every", policy.every())
      .Add("best", policy.best())
      .Add("metric", policy.metric())
      .Add("higher_is_better", policy.higher_is_better())
      .Add("max_age_seconds", policy.max_age_seconds());
}

void PrintRetentionAsJson(const v1::RetainResponse& response, bool dry_run) {
  std::vector<JsonObject> kept;
  std::vector<std::string_view> deleted;
  for (const auto& decision : response.decisions()) {
    if (decision.kept_because().empty()) {
      deleted.emplace_back(decision.name());
    } else {
      kept.push_back(JsonObject()
                         .Add("name", decision.name())
                         .Add("id", decision.id())
                         .Add("reason", decision.kept_because()));
    }
  }
  PrintJson(
      JsonObject()
          .Add("policy", If(response.has_policy(), RulesAsJson(response.policy())))
          .Add("job_policy", If(response.has_job_policy(), RulesAsJson(response.job_policy())))
          .Add("inherited", response.inherited())
          .Add("kept", kept)
          .Add("deleted", deleted)
          .Add("removed", ToJson(response.removed()))
          .Add("freed_bytes", response.freed_bytes())
          .Add("dry_run", dry_run));
}

Status RunRetain(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const v1::RetainRequest request, RetainRequestOf(call));
  TK_ASSIGN_OR_RETURN(const v1::RetainResponse response, call.client.Retain(request));
  if (response.decisions().empty()) NoteIfUnknown(call, request.scope());
  if (call.json) {
    PrintRetentionAsJson(response, request.dry_run());
    return OkStatus();
  }
  std::map<std::string_view, std::string> tags_of_removed;
  for (const v1::Removal& removal : response.removed().checkpoints())
    tags_of_removed[removal.id()] = FormatTags(removal);
  Table table({"NAME", "FATE", "WHY"});
  for (const auto& decision : response.decisions()) {
    const char* const gone = request.dry_run() ? "would be deleted" : "deleted";
    table.Add({decision.name(), decision.kept_because().empty() ? gone : "kept",
               decision.kept_because() + tags_of_removed[decision.id()]});
  }
  table.Print();
  const char* const would = call.Has("--dry-run") ? "would keep" : "keeps";
  const bool names_project = request.scope().find('/') != std::string::npos;
  Say("{}{} {} {}{}", names_project ? "" : "default/", request.scope(), would,
      DescribePolicy(response.policy()),
      response.inherited()         ? ", by its project's default"
      : response.only_job_policy() ? ", by its job's policy"
                                   : "");
  if (response.has_job_policy() && !response.only_job_policy())
    Say("its job's policy also keeps {}; --clear removes both",
        DescribePolicy(response.job_policy()));
  if (response.freed_bytes() > 0)
    Say("{} {} for new saves", request.dry_run() ? "would free" : "freed",
        FormatSize(response.freed_bytes()));
  PrintHowToUndo(response.removed(), request.dry_run());
  return OkStatus();
}

}  // namespace

Command RetainCommand() {
  return {"retain",
          "Show or set which checkpoints stay: those that any of the rules keeps",
          {{"RUN", "A run, or PROJECT/ for the default of its runs"},
           {"--last", "Keep the newest N", "N"},
           {"--every", "Keep the steps that are multiples of N", "N"},
           {"--best", "Keep the N with the lowest METRIC", "N METRIC"},
           {"--higher-is-better", "With --best: the highest instead"},
           {"--max-age", "Keep checkpoints until they are this old, such as 7d", "TIME"},
           {"--all", "Keep everything, whatever the project's default"},
           {"--clear", "Remove the policy, and one that a job has set"},
           {"--dry-run", "Only say what would go"}},
          {"retain team/llama --last 3 --every 10000 --best 2 val_loss --dry-run",
           "retain team/ --last 5"},
          RunRetain};
}

}  // namespace tensorkeep::cli
