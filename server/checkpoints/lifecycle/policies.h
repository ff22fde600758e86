// The retention policies that govern a run, and their form in the protocol.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>

#include "server/catalog/tables/policies.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::server {

// A checkpoint stays if either policy keeps it.
struct Policies {
  // Of a run, or of a project if the scope's run is empty.
  static Policies Of(Transaction& tx, const Name& scope);
  // The same among other policies than the catalog's, for a dry run.
  using Finder = absl::FunctionRef<std::optional<Policy>(PolicyOwner, const Name&)>;
  static Policies Of(Finder find, const Name& scope);

  // Whether they would remove anything at all.
  bool can_remove() const;
  // Equal for equal policies. Empty if there is none.
  std::string Fingerprint() const;
  // Whether the operator's policy can keep a checkpoint that the job's would not.
  bool OperatorOverrulesJob() const;

  std::optional<Policy> operators;
  std::optional<Policy> jobs;
  // The run has no policy of its own, and `operators` is its project's.
  bool inherited = false;
};

// [PROJECT/]RUN, or PROJECT/ for a project's default, whose run is then empty.
StatusOr<Name> ParseScope(std::string_view scope);

StatusOr<Policy> ParsePolicy(const v1::RetentionPolicy& message);

}  // namespace tensorkeep::server
