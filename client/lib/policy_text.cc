#include "client/lib/policy_text.h"

#include <vector>

#include <fmt/ranges.h>

#include "core/base/quantity.h"

namespace tensorkeep {

std::string DescribePolicy(const v1::RetentionPolicy& policy) {
  std::vector<std::string> rules;
  if (policy.last() > 0) rules.push_back(fmt::format("the last {}", policy.last()));
  if (policy.every() > 0) rules.push_back(fmt::format("every multiple of {}", policy.every()));
  if (policy.best() > 0) {
    rules.push_back(fmt::format("the {} with the {} {}", policy.best(),
                                policy.higher_is_better() ? "highest" : "lowest", policy.metric()));
  }
  if (policy.max_age_seconds() > 0)
    rules.push_back("all younger than " +
                    FormatDuration(static_cast<double>(policy.max_age_seconds())));
  return rules.empty() ? "everything" : fmt::format("{}", fmt::join(rules, ", "));
}

}  // namespace tensorkeep
