// Checkpoints whose every byte follows from a seed that they carry, so that any reader can tell
// whether one is whole.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "client/lib/builder.h"
#include "client/lib/client.h"

namespace tensorkeep {

// Three writers, and so at least three segments: "frozen" is the same for all seeds and "weights"
// differs in a few bytes of each chunk; "loss" holds a NaN, or Inf, if the seed says so.
class Sample {
 public:
  struct Seed {
    auto operator<=>(const Seed&) const = default;

    uint32_t number = 0;
    uint32_t has_nan = 0;
    uint32_t weights_bytes = 3000;
    uint32_t has_inf = 0;
  };

  explicit Sample(Seed seed);
  Sample(const Sample&) = delete;
  Sample& operator=(const Sample&) = delete;

  const std::map<std::string, std::string>& tensors() const { return tensors_; }
  const MemorySource& source() const { return source_; }

  // INTERNAL if the server gives bytes that are not those of the seed.
  static StatusOr<Seed> ReadAndCheck(const Checkpoint& checkpoint);
  static StatusOr<Seed> ReadAndCheck(const Client& client, const std::string& name);

 private:
  std::map<std::string, std::string> tensors_;
  MemorySource source_;
};

}  // namespace tensorkeep
