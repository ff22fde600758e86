// Writes a small transformer with random weights as a safetensors file, for the demo. No server is
// involved: a pull takes any Source.
#include <deque>
#include <random>
#include <vector>

#include "client/lib/builder.h"
#include "client/transfer/pull.h"

namespace tk = tensorkeep;

namespace {

tk::Status WriteSample(const tk::Path& path) {
  constexpr uint64_t kWidth = 512;
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::deque<std::vector<float>> tensors;
  tk::CheckpointBuilder builder;
  const auto add = [&](const std::string& name, const tk::Dims& shape) {
    std::vector<float>& values = tensors.emplace_back(tk::Product(shape));
    for (float& value : values) value = normal(random);
    builder.AddTensor(name, tk::v1::DTYPE_FLOAT32, shape, std::as_bytes(std::span(values)));
  };

  add("embedding.weight", {16384, kWidth});
  for (int layer = 0; layer < 6; ++layer) {
    add(fmt::format("layers.{}.norm.weight", layer), {kWidth});
    add(fmt::format("layers.{}.attention.weight", layer), {4 * kWidth, kWidth});
    add(fmt::format("layers.{}.mlp.weight", layer), {8 * kWidth, kWidth});
  }
  TK_ASSIGN_OR_RETURN(const tk::MemorySource source, builder.Build());
  return tk::Pull(source, path).status();
}

}  // namespace

int main(int argc, char** argv) {
  const tk::Status status =
      argc == 2 ? WriteSample(argv[1]) : tk::Invalid("usage: sample-model FILE.safetensors");
  if (!status.ok()) fmt::print(stderr, "{}\n", tk::MessageOf(status));
  return status.ok() ? 0 : 1;
}
