// What docs/cli.md and docs/operating.md say happens to one run, as simply as it can be said.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tests/faults/sample.h"

namespace tensorkeep {

struct RunModel {
  struct Save {
    uint64_t step;
    uint64_t order;  // In which the saves began.
    Sample::Seed seed;
    bool overwrite;
    bool superseded = false;
    int readers = 0;
  };

  // Empty if it is refused.
  std::optional<Save> Begin(std::optional<uint64_t> step, Sample::Seed seed, bool overwrite);
  StatusCode Commit(uint64_t order);
  void Abort(uint64_t order);
  void Rollback(uint64_t order);
  void Delete(uint64_t order);
  void KeepLast(uint64_t count);
  void AddReaders(uint64_t order, int count);

  // Null if there is none.
  const Save* Latest(bool healthy) const;

  std::vector<Save> uploads;
  std::vector<Save> committed;  // By order.

 private:
  const Save* AtStep(uint64_t step) const;
  void Retain();

  uint64_t begun_ = 0;
  uint64_t keep_last_ = 0;
};

}  // namespace tensorkeep
