// The state that the benchmark saves.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/lib/builder.h"
#include "client/lib/checkpoint.h"

namespace tensorkeep::bench {

// GPT-2 small with AdamW: its 148 parameters and two moments for each, drawn from a normal
// distribution. In float32 that is 1.49 GB.
class Workload {
 public:
  explicit Workload(v1::Dtype dtype);

  Bytes bytes() const { return AsBytes(values_); }

  // Takes the values to be in `order`, which changes no byte, only the work that a save is.
  MemorySource AsSource(v1::ByteOrder order) const;

  // Into memory of the size of `bytes()`.
  std::vector<LoadTarget> TargetsIn(MutableBytes memory) const;

 private:
  struct Tensor {
    std::string name;
    Dims shape;
    uint64_t offset;
    uint64_t size;
  };

  const v1::Dtype dtype_;
  std::vector<Tensor> tensors_;
  std::string values_;
};

}  // namespace tensorkeep::bench
