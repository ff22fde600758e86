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
  // Returns the policies of a run, or of a project if the scope's run is empty.
  static Policies Of(Transaction& tx, const Name& scope);
  // This overload gets the policies from `find` instead of the catalog, for a dry run.
  using Finder = absl::FunctionRef<std::optional<Policy>(PolicyOwner, const Name&)>;
  static Policies Of(Finder find, const Name& scope);

  // Whether these policies could ever remove a checkpoint.
  bool can_remove() const;
  // Returns a hash that is equal for equal policies, or "" if there is no policy.
  std::string Fingerprint() const;
  // Whether the operator's policy can keep a checkpoint that the job's would not.
  bool OperatorOverrulesJob() const;

  std::optional<Policy> operators;
  std::optional<Policy> jobs;
  // The run has no policy of its own, and `operators` is its project's.
  bool inherited = false;
};

// Parses [PROJECT/]RUN, or PROJECT/ for a project's default, in which case the result's run is
// empty.
StatusOr<Name> ParseScope(std::string_view scope);

StatusOr<Policy> ParsePolicy(const v1::RetentionPolicy& message);

}  // namespace tensorkeep::server
