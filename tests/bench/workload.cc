#include "tests/bench/workload.h"

#include <bit>
#include <random>

#include "core/cast.h"
#include "core/dtype.h"

namespace tensorkeep::bench {
namespace {

std::vector<std::pair<std::string, Dims>> Gpt2Parameters() {
  constexpr uint64_t kWidth = 768;
  std::vector<std::pair<std::string, Dims>> parameters = {{"wte.weight", {50257, kWidth}},
                                                          {"wpe.weight", {1024, kWidth}}};
  const auto add_layer = [&](const std::string& name, const Dims& shape) {
    parameters.emplace_back(name + ".weight", shape);
    parameters.emplace_back(name + ".bias", Dims{shape.back()});
  };
  for (int block = 0; block < 12; ++block) {
    const std::string prefix = fmt::format("h.{}.", block);
    add_layer(prefix + "ln_1", {kWidth});
    add_layer(prefix + "attn.c_attn", {kWidth, 3 * kWidth});
    add_layer(prefix + "attn.c_proj", {kWidth, kWidth});
    add_layer(prefix + "ln_2", {kWidth});
    add_layer(prefix + "mlp.c_fc", {kWidth, 4 * kWidth});
    add_layer(prefix + "mlp.c_proj", {4 * kWidth, kWidth});
  }
  add_layer("ln_f", {kWidth});
  return parameters;
}

}  // namespace

Workload::Workload(v1::Dtype dtype, v1::ByteOrder order) : dtype_(dtype), order_(order) {
  uint64_t total = 0;
  for (const char* group : {"model.", "exp_avg.", "exp_avg_sq."}) {
    for (const auto& [name, shape] : Gpt2Parameters()) {
      tensors_.push_back({group + name, shape, total, TensorBytes(dtype, shape)});
      total += tensors_.back().size;
    }
  }

  // Short runs from a large table are quick to draw, and as good as fresh values to a codec that
  // looks for no repeats in floats.
  constexpr size_t kTableValues = 1 << 20;
  std::mt19937_64 random(1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::string floats;
  for (size_t i = 0; i < kTableValues; ++i)
    AppendLittle(std::bit_cast<uint32_t>(normal(random)), floats);
  const size_t width = InfoOf(dtype).unit_bytes;
  std::string table(kTableValues * width, '\0');
  Cast(v1::DTYPE_FLOAT32, AsBytes(floats), dtype, AsMutableBytes(table));
  ConvertOrder(dtype, kCanonicalOrder, order, AsMutableBytes(table));

  constexpr size_t kRunValues = 64;
  values_.reserve(total);
  while (values_.size() < total)
    values_.append(table, random() % (kTableValues - kRunValues) * width, kRunValues * width);
}

MemorySource Workload::AsSource() const {
  CheckpointBuilder builder(order_);
  for (const Tensor& tensor : tensors_)
    builder.AddTensor(tensor.name, dtype_, tensor.shape,
                      bytes().subspan(tensor.offset, tensor.size));
  return builder.Build().value();
}

std::vector<LoadTarget> Workload::TargetsIn(MutableBytes memory) const {
  std::vector<LoadTarget> targets;
  targets.reserve(tensors_.size());
  for (const Tensor& tensor : tensors_)
    targets.push_back({tensor.name, memory.subspan(tensor.offset, tensor.size)});
  return targets;
}

}  // namespace tensorkeep::bench
