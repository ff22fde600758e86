// The state of a job whose ranks each hold some rows of every tensor, and a generator of their own.
#pragma once

#include <numeric>

#include "client/lib/builder.h"
#include "client/lib/client.h"
#include "tests/support/testing.h"

namespace tensorkeep {

struct JobState {
  static constexpr uint64_t kGeneratorBytes = 200;

  static std::string NameOf(uint32_t tensor) { return fmt::format("layer.{}.weight", tensor); }
  static std::string GeneratorOf(uint32_t rank) { return fmt::format("rng.{}", rank); }

  Box RowOf(uint32_t rank) const { return {{rank, 0}, {1, row_bytes}}; }

  // Even tensors are frozen, and odd ones change with the step.
  std::string ValuesOf(uint32_t rank, uint32_t tensor) const {
    if (tensor == tensors) return RandomBytes(kGeneratorBytes, step << 32 | rank);
    return RandomBytes(row_bytes, (tensor % 2 * step * tensors + tensor) * ranks + rank);
  }

  v1::Manifest Describe() const {
    CheckpointBuilder builder;
    std::vector<State> weights;
    std::vector<State> generators;
    for (uint32_t tensor = 0; tensor < tensors; ++tensor) {
      const uint32_t blob = builder.AddTensor(NameOf(tensor), v1::DTYPE_UINT8, {ranks, row_bytes});
      for (uint32_t rank = 0; rank < ranks; ++rank) builder.AddShard(blob, RowOf(rank), rank);
      weights.push_back(State::Blob(blob));
    }
    for (uint32_t rank = 0; rank < ranks; ++rank) {
      const uint32_t blob =
          builder.AddTensor(GeneratorOf(rank), v1::DTYPE_UINT8, {kGeneratorBytes});
      builder.AddShard(blob, Box::Whole(Dims{kGeneratorBytes}), rank);
      generators.push_back(State::Blob(blob));
    }
    builder.SetState(
        State::List({State::List(std::move(weights)),
                     State::Tagged(tags::kPerRank, {State::List(std::move(generators))})}));
    return Must(builder.Describe());
  }

  // Returns the bytes of data that were sent.
  uint64_t Write(const Client& client, const std::string& upload_id, uint32_t rank) const {
    CheckpointBuilder builder;
    std::vector<std::string> values(tensors + 1);
    for (uint32_t tensor = 0; tensor <= tensors; ++tensor) values[tensor] = ValuesOf(rank, tensor);
    for (uint32_t tensor = 0; tensor < tensors; ++tensor) {
      builder.AddTensor(NameOf(tensor), v1::DTYPE_UINT8, {ranks, row_bytes});
      builder.AddValues(tensor, RowOf(rank), AsBytes(values[tensor]));
    }
    builder.AddTensor(GeneratorOf(rank), v1::DTYPE_UINT8, {kGeneratorBytes},
                      AsBytes(values.back()));
    std::vector<uint32_t> indexes(tensors + 1);
    std::iota(indexes.begin(), indexes.end(), 0);
    indexes.back() += rank;
    return Must(client.Join(upload_id).WritePart(Must(builder.Build()), indexes, rank));
  }

  // Loads the rank's values, and throws unless they are right.
  void Restore(const Checkpoint& checkpoint, uint32_t rank) const {
    std::vector<std::string> values(tensors, std::string(row_bytes, '\0'));
    values.emplace_back(kGeneratorBytes, '\0');
    std::vector<LoadTarget> targets = {{GeneratorOf(rank), AsMutableBytes(values.back())}};
    for (uint32_t tensor = 0; tensor < tensors; ++tensor)
      targets.push_back({NameOf(tensor), AsMutableBytes(values[tensor]), RowOf(rank)});
    Must(checkpoint.Load(targets));
    for (uint32_t tensor = 0; tensor <= tensors; ++tensor) {
      if (values[tensor] != ValuesOf(rank, tensor)) Must(Damaged("rank {} got wrong values", rank));
    }
  }

  uint32_t ranks;
  uint32_t tensors = 8;
  uint64_t row_bytes = 256;
  uint64_t step = 0;
};

}  // namespace tensorkeep
