// Promises 5 and 6 of docs/architecture.md, as conditions on one run before and after an action.
//
// They foretell nothing. They go by what the test did and what the server lists, and say only what
// may never happen, so they hold for any sound set of rules.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "tests/faults/harness/sample.h"

namespace tensorkeep {

// What the test knows of a checkpoint whose commit was acknowledged.
struct Saved {
  Sample::Seed seed;
  uint64_t step = 0;
  uint64_t order = 0;  // In which the saves began.
  std::string job;
  int rules_version = 0;  // Of the rules under which it was saved.
  // Its Inf came after a finite checkpoint, and nobody has vouched for it.
  bool overflowed = false;
  bool damaged = false;
  bool marked_bad = false;
  bool undeleted = false;
  int readers = 0;
};

// The rules that have been stated for the run. The metric of `best` is a seed's number.
struct StatedRules {
  std::optional<v1::RetentionPolicy> operators;
  std::optional<v1::RetentionPolicy> jobs;
  int version = 0;
};

// What an action asked for.
struct Orders {
  std::set<std::string> deleted;
  std::set<std::string> purged;
  std::set<std::string> undeleted;
  // The tags that it may move or take away.
  std::set<std::string> tags;
  // It put a checkpoint at this step, and may have been allowed to replace one there.
  std::optional<uint64_t> step;
  bool replaces = false;
  bool rolled_back = false;
  // It changed a label, the rules or the history, and did not just go on with the run.
  bool revises = false;
};

struct RunState {
  // By id.
  std::map<std::string, v1::CheckpointInfo> listed;
  std::map<std::string, v1::CheckpointInfo> trash;
  std::map<std::string, Saved> saved;
  StatedRules rules;
};

// INTERNAL, naming the promise and the checkpoint, if the action broke one.
Status CheckPromises(const RunState& before, const Orders& orders, const RunState& after);

}  // namespace tensorkeep
