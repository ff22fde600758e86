#include "tests/faults/harness/sample.h"

#include <bit>
#include <cmath>

#include "tests/support/testing.h"

namespace tensorkeep {

Sample::Sample(Seed seed) {
  tensors_["frozen"] = RandomBytes(6000, 0);
  std::string& weights = tensors_["weights"] = RandomBytes(seed.weights_bytes, 1);
  const std::string own = RandomBytes(DivideUp(weights.size(), 32), seed.number + 2);
  for (size_t i = 0; i < own.size(); ++i) weights[32 * i] = own[i];
  for (const uint32_t field : {seed.number, seed.has_nan, seed.weights_bytes, seed.has_inf})
    AppendLittle(field, tensors_["seed"]);
  const float finite_or_inf = seed.has_inf != 0 ? INFINITY : static_cast<float>(seed.number);
  for (const float loss : {seed.has_nan != 0 ? NAN : finite_or_inf, finite_or_inf})
    AppendLittle(std::bit_cast<uint32_t>(loss), tensors_["loss"]);

  CheckpointBuilder builder(v1::BYTE_ORDER_LITTLE);
  builder.AddTensor("loss", v1::DTYPE_FLOAT32, {2}, AsBytes(tensors_["loss"]));
  uint32_t writer = 0;
  for (const char* name : {"seed", "frozen", "weights"}) {
    const Dims shape = {tensors_[name].size()};
    builder.AddShard(builder.AddTensor(name, v1::DTYPE_UINT8, shape), Box::Whole(shape), writer++,
                     AsBytes(tensors_[name]));
  }
  source_ = Must(builder.Build());
}

StatusOr<Sample::Seed> Sample::ReadAndCheck(const Checkpoint& checkpoint) {
  TK_ASSIGN_OR_RETURN(const std::string fields, checkpoint.LoadBytes("seed"));
  ByteReader reader(AsBytes(fields));
  const Seed seed = {reader.TakeLittle<uint32_t>(), reader.TakeLittle<uint32_t>(),
                     reader.TakeLittle<uint32_t>(), reader.TakeLittle<uint32_t>()};
  const Sample expected(seed);
  for (const auto& [name, bytes] : expected.tensors()) {
    std::string loaded(bytes.size(), '\0');
    TK_RETURN_IF_ERROR(
        checkpoint.Load({name, AsMutableBytes(loaded)}, {.order = v1::BYTE_ORDER_LITTLE}));
    if (loaded != bytes)
      return Error(StatusCode::kInternal, "WRONG BYTES in {} of {}", name,
                   checkpoint.info().name());
  }
  return seed;
}

StatusOr<Sample::Seed> Sample::ReadAndCheck(const Client& client, const std::string& name) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> checkpoint, client.Open(name));
  return ReadAndCheck(*checkpoint);
}

}  // namespace tensorkeep
