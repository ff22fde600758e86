// One client's work at one size, for growth.py. Prints "PHASE<tab>seconds" for each phase.
//
//   tensorkeep-growth SERVER tensors|checkpoints|fill|megabytes|ranks COUNT
#include <chrono>
#include <cstdio>

#include "client/lib/builder.h"
#include "client/lib/client.h"
#include "core/base/quantity.h"
#include "tests/support/testing.h"

namespace tensorkeep::bench {
namespace {

void Time(const char* phase, const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  fmt::print("{}\t{}\n", phase,
             std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  std::fflush(stdout);
}

// Every tensor has the same bytes, and is loaded into the same memory, a batch at a time.
void SaveAndLoad(const Client& client, uint64_t count, uint64_t each, uint64_t batch) {
  const std::string values = RandomBytes(each, 1);
  std::string loaded(each * batch, '\1');
  const auto name_of = [](uint64_t i) { return fmt::format("model.layers.{}.weight", i); };
  Time("save", [&] {
    CheckpointBuilder builder;
    for (uint64_t i = 0; i < count; ++i)
      builder.AddTensor(name_of(i), v1::DTYPE_INT32, {each / 4}, AsBytes(values));
    Must(client.Save("growth", Must(builder.Build())));
  });
  Time("load", [&] {
    const std::unique_ptr<Checkpoint> checkpoint = Must(client.Open("growth"));
    std::vector<LoadTarget> targets;
    for (uint64_t i = 0; i < count; ++i) {
      targets.push_back({name_of(i), AsMutableBytes(loaded).subspan(targets.size() * each, each)});
      if (targets.size() == batch) Must(checkpoint->Load(std::exchange(targets, {})));
    }
  });
  if (!loaded.ends_with(values)) Must(Damaged("the load does not match the save"));
}

// In one run, under a policy that keeps them all, which is the most work for retention.
void ManyCheckpoints(const Client& client, uint64_t count, bool leave_them) {
  v1::RetainRequest keep_all;
  keep_all.set_scope("growth");
  keep_all.mutable_policy()->set_max_age_seconds(1'000'000);
  Must(client.Retain(keep_all));
  const auto each_step = [&](const char* phase,
                             const std::function<void(const std::string&)>& work) {
    Time(phase, [&] {
      for (uint64_t step = 0; step < count; ++step) work(fmt::format("growth@{}", step));
    });
  };
  each_step("save", [&](const std::string& name) {
    CheckpointBuilder builder;
    builder.AddOpaque("name", "text", AsBytes(name));
    Must(client.Save(name, Must(builder.Build())));
  });
  if (leave_them) return;
  Time("list", [&] { Must(client.List()); });
  each_step("load",
            [&](const std::string& name) { Must(Must(client.Open(name))->LoadBytes("name")); });
  each_step("delete", [&](const std::string& name) { Must(client.Delete(name)); });
}

// Llama 2 70B's 723 tensors in bfloat16, and Adam's two moments of each, all cut by rows.
void Admit(const Client& client, uint64_t ranks) {
  std::vector<Dims> shapes = {{32000, 8192}, {32000, 8192}, {8192}};
  for (int layer = 0; layer < 80; ++layer) {
    shapes.insert(shapes.end(), {{8192, 8192},
                                 {1024, 8192},
                                 {1024, 8192},
                                 {8192, 8192},
                                 {28672, 8192},
                                 {28672, 8192},
                                 {8192, 28672},
                                 {8192},
                                 {8192}});
  }
  CheckpointBuilder builder;
  uint32_t blobs = 0;
  for (const Dims& shape : shapes) {
    for (const v1::Dtype dtype : {v1::DTYPE_BFLOAT16, v1::DTYPE_FLOAT32, v1::DTYPE_FLOAT32}) {
      const uint32_t blob = builder.AddTensor(fmt::format("tensor.{}", blobs++), dtype, shape);
      for (uint32_t rank = 0; rank < ranks; ++rank) {
        Box rows = Box::Whole(shape);
        rows.offset[0] = shape[0] * rank / ranks;
        rows.shape[0] = shape[0] * (rank + 1) / ranks - rows.offset[0];
        builder.AddShard(blob, rows, rank);
      }
    }
  }
  const v1::Manifest manifest = Must(builder.Describe());
  Time("admit", [&] { Must(client.Begin("growth", manifest)).Detach(); });
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  namespace bench = tensorkeep::bench;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const tensorkeep::Client client({.server = arguments.at(0)});
  const uint64_t count = tensorkeep::ParseUnsigned(arguments.at(2)).value();
  if (arguments[1] == "tensors") bench::SaveAndLoad(client, count, 1024, count);
  if (arguments[1] == "megabytes") bench::SaveAndLoad(client, count / 50, 50'000'000, 10);
  if (arguments[1] == "checkpoints" || arguments[1] == "fill")
    bench::ManyCheckpoints(client, count, arguments[1] == "fill");
  if (arguments[1] == "ranks") bench::Admit(client, count);
}
