// Retention policies: the operator's, for a run or a project, and the job's, for a run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/manifest/name.h"
#include "server/catalog/transaction.h"
#include "tensorkeep/v1/checkpoint.pb.h"

namespace tensorkeep::server {

enum class PolicyOwner : uint8_t { kOperator, kJob };

// The fields mean the same as those of v1::RetentionPolicy.
struct Policy {
  uint64_t last = 0;
  uint64_t every = 0;
  uint64_t best = 0;
  std::string metric;
  bool higher_is_better = false;
  uint64_t max_age_seconds = 0;

  bool operator==(const Policy&) const = default;
  bool keeps_everything() const {
    return last == 0 && every == 0 && best == 0 && max_age_seconds == 0;
  }

  static auto Columns() {
    using Row = Policy;
    return std::tuple(Column("keep_last", &Row::last), Column("keep_every", &Row::every),
                      Column("keep_best", &Row::best), TK_COLUMN(metric),
                      TK_COLUMN(higher_is_better), TK_COLUMN(max_age_seconds));
  }
};

// Converts the message without validating it; ParsePolicy validates.
Policy PolicyOf(const v1::RetentionPolicy& message);
v1::RetentionPolicy ToMessage(const Policy& policy);

// A scope whose run is empty stands for its project's default.
void PutPolicy(Transaction& tx, PolicyOwner owner, const Name& scope, const Policy& policy);
void RemovePolicy(Transaction& tx, PolicyOwner owner, const Name& scope);
std::optional<Policy> FindPolicy(Transaction& tx, PolicyOwner owner, const Name& scope);

bool HasAnyPolicy(Transaction& tx);

}  // namespace tensorkeep::server
