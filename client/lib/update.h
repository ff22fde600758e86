// Bringing memory from one checkpoint's values to another's, with only their difference fetched.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// What Checkpoint::FetchUpdate has fetched and checked. It needs no server to be applied.
class Update {
 public:
  // What becomes of a range of one target.
  struct Change {
    size_t target;
    uint64_t offset;
    uint64_t size;
    v1::Dtype dtype;
    bool is_delta;
    // The delta, or else the range's new bytes.
    std::string bytes;
  };

  Update(std::vector<Change> changes, v1::ByteOrder order, std::string base_id)
      : changes_(std::move(changes)), order_(order), base_id_(std::move(base_id)) {}
  // A delta that is applied twice would corrupt its target, so there are no copies.
  Update(Update&&) = default;
  Update& operator=(Update&&) = default;

  // Changes the targets, and leaves this object empty. They must hold the same bytes as those that
  // it was fetched for, though they may lie elsewhere. Fails only if their sizes differ, and then
  // changes nothing.
  Status Apply(std::span<const MutableBytes> targets);

  // The size of the deltas and of the whole values.
  uint64_t fetched_bytes() const;
  // The id of the checkpoint that the deltas are from, or "" if there was none.
  const std::string& base_id() const { return base_id_; }

 private:
  std::vector<Change> changes_;
  v1::ByteOrder order_;
  std::string base_id_;
};

}  // namespace tensorkeep
