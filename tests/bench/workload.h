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
  Workload(v1::Dtype dtype, v1::ByteOrder order);

  Bytes bytes() const { return AsBytes(values_); }

  v1::ByteOrder order() const { return order_; }

  MemorySource AsSource() const;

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
  const v1::ByteOrder order_;
  std::vector<Tensor> tensors_;
  std::string values_;
};

}  // namespace tensorkeep::bench
