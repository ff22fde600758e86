// The parts of the benchmark that must be C++. Those in contenders/ start them.
//
//   tensorkeep-bench wire-server                 drops what it is sent
//   tensorkeep-bench discarding-server [--SETTING VALUE]...   a whole server that drops segments
//   tensorkeep-bench wire SERVER STATE STREAMS
//   tensorkeep-bench client SERVER RUN STATE little|big plain|compressed
//
// STATE is a safetensors file in memory. The last two take an order, "save" or "load", from each
// line of their input, and answer "done".
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "client/lib/builder.h"
#include "client/lib/client.h"
#include "core/wire/tuning.h"
#include "server/app/server.h"
#include "tests/bench/programs/discarding_store.h"
#include "tests/bench/programs/wire.h"
#include "tests/bench/programs/worker.h"

namespace tensorkeep::bench {
namespace {

Status ServeForever(const std::string& address) {
  fmt::print(stderr, "listening on {}\n", address);
  while (true) pause();
}

Status ServeWire() {
  TK_ASSIGN_OR_RETURN(const auto rpc,
                      server::RpcServer::Start({.listen = "127.0.0.1:0"}, {DiscardingMethod()}));
  return ServeForever(rpc->address());
}

Status ServeDiscarding(std::span<const std::string> flags) {
  std::map<std::string, std::string> settings = {{"listen", "127.0.0.1:0"}};
  for (; flags.size() >= 2; flags = flags.subspan(2)) settings[flags[0].substr(2)] = flags[1];
  TK_ASSIGN_OR_RETURN(const server::Config config, server::Config::Load("", settings));
  TK_ASSIGN_OR_RETURN(server::Storage storage, server::Storage::Open(Os::Real(), config.places));
  storage.objects = DiscardSegments(std::move(storage.objects));
  TK_ASSIGN_OR_RETURN(const auto running, server::Server::Start(std::move(storage), config));
  return ServeForever(running->address());
}

Status RunWire(const std::string& server, const Path& state_file, int streams) {
  TK_ASSIGN_OR_RETURN(const Bytes state, Map(state_file));
  TK_ASSIGN_OR_RETURN(const auto transport, Transport::Create(server, streams));
  return Obey([&](const std::string&) { return SendOverWire(*transport, state, streams); });
}

Status RunClient(const std::string& server, const std::string& run, const Path& state_file,
                 v1::ByteOrder order, bool compress) {
  TK_ASSIGN_OR_RETURN(const MutableBytes state, Map(state_file));
  ByteReader reader(state);
  const auto header = nlohmann::json::parse(AsText(reader.Take(reader.TakeLittle<uint64_t>())));
  CheckpointBuilder builder(order);
  std::vector<LoadTarget> targets;
  for (const auto& [name, entry] : header.items()) {
    const auto [begin, end] = entry["data_offsets"].get<std::pair<uint64_t, uint64_t>>();
    const auto shape = entry["shape"].get<std::vector<uint64_t>>();
    builder.AddTensor(name, entry["dtype"] == "F32" ? v1::DTYPE_FLOAT32 : v1::DTYPE_BFLOAT16,
                      {shape.begin(), shape.end()}, reader.rest().subspan(begin, end - begin));
    targets.push_back({name, state.last(reader.rest().size()).subspan(begin, end - begin)});
  }

  const Client client({.server = server});
  return Obey([&](const std::string& what) -> Status {
    if (what == "save") {
      TK_ASSIGN_OR_RETURN(const MemorySource source, builder.Build());
      return client.Save(run, source, {.compress = compress}).status();
    }
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> checkpoint, client.Open(run));
    return checkpoint->Load(targets, {.order = order});
  });
}

Status Run(const std::vector<std::string>& words) {
  if (words.size() == 1 && words[0] == "wire-server") return ServeWire();
  if (!words.empty() && words[0] == "discarding-server")
    return ServeDiscarding(std::span(words).subspan(1));
  if (words.size() == 4 && words[0] == "wire")
    return RunWire(words[1], words[2], std::stoi(words[3]));
  if (words.size() == 6 && words[0] == "client") {
    return RunClient(words[1], words[2], words[3],
                     words[4] == "big" ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE,
                     words[5] == "compressed");
  }
  return Invalid("run this through ./dev bench");
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  tensorkeep::wire::TuneProcessForGrpc();
  const tensorkeep::Status status = tensorkeep::bench::Run({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "tensorkeep-bench: {}\n", tensorkeep::MessageOf(status));
  return status.ok() ? 0 : 1;
}
