#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/table.h"
#include "core/quantity.h"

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
  // Asking what the policy is deletes nothing.
  request.set_dry_run(call.Has("--dry-run") || choices == 0);
  return request;
}

std::string DescribePolicy(const v1::RetentionPolicy& policy) {
  const std::string rules = JoinRemarks({
      policy.last() == 0 ? "" : fmt::format("the last {}", policy.last()),
      policy.every() == 0 ? "" : fmt::format("every multiple of {}", policy.every()),
      policy.best() == 0
          ? ""
          : fmt::format("the {} with the {} {}", policy.best(),
                        policy.higher_is_better() ? "highest" : "lowest", policy.metric()),
      policy.max_age_seconds() == 0
          ? ""
          : "all younger than " + FormatDuration(static_cast<double>(policy.max_age_seconds())),
  });
  return rules.empty() ? "everything" : rules;
}

void PrintRetentionAsJson(const v1::RetainResponse& response, bool dry_run) {
  const v1::RetentionPolicy& policy = response.policy();
  std::vector<JsonObject> kept;
  std::vector<std::string_view> deleted;
  for (const auto& decision : response.decisions()) {
    if (decision.kept_because().empty()) {
      deleted.emplace_back(decision.name());
    } else {
      kept.push_back(
          JsonObject().Add("name", decision.name()).Add("reason", decision.kept_because()));
    }
  }
  const JsonObject rules = JsonObject()
                               .Add("last", policy.last())
                               .Add("every", policy.every())
                               .Add("best", policy.best())
                               .Add("metric", policy.metric())
                               .Add("higher_is_better", policy.higher_is_better())
                               .Add("max_age_seconds", policy.max_age_seconds());
  PrintJson(JsonObject()
                .Add("policy", If(response.has_policy(), rules))
                .Add("inherited", response.inherited())
                .Add("kept", kept)
                .Add("deleted", deleted)
                .Add("freed_bytes", response.freed_bytes())
                .Add("dry_run", dry_run));
}

Status RunRetain(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const v1::RetainRequest request, RetainRequestOf(call));
  TK_ASSIGN_OR_RETURN(const v1::RetainResponse response, call.client.Retain(request));
  if (call.json) {
    PrintRetentionAsJson(response, request.dry_run());
    return OkStatus();
  }
  Table table({"NAME", "FATE", "WHY"});
  for (const auto& decision : response.decisions()) {
    const char* const gone = request.dry_run() ? "would be deleted" : "deleted";
    table.Add({decision.name(), decision.kept_because().empty() ? gone : "kept",
               decision.kept_because()});
  }
  table.Print();
  const char* const would = call.Has("--dry-run") ? "would keep" : "keeps";
  Say("{} {} {}{}", request.scope(), would, DescribePolicy(response.policy()),
      response.inherited() ? ", by its project's default" : "");
  if (response.freed_bytes() > 0)
    Say("{} {}", request.dry_run() ? "would free" : "freed", FormatSize(response.freed_bytes()));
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
           {"--clear", "Remove the policy"},
           {"--dry-run", "Only say what would go"}},
          {"retain team/llama --last 3 --every 10000 --best 2 val_loss --dry-run",
           "retain team/ --last 5"},
          RunRetain};
}

}  // namespace tensorkeep::cli
