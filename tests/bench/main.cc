// The parts of the benchmark that must be C++. run.py starts them and reports.
//
//   tensorkeep-bench wire-server                 drops what it is sent
//   tensorkeep-bench discarding-server FOLDER    a whole server whose store drops segments
//   tensorkeep-bench measure FOLDER ROUNDS WIRE DISCARDING REAL SECURED
//   tensorkeep-bench client SERVER               a save and its loads for each byte of input
//
// `measure` takes the four servers' addresses, the last one's credentials from the configuration,
// and prints "NAME<tab>bytes per second" for each measure in each round. Rounds interleave the
// measures, so that a slow spell touches all alike.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <functional>

#include "client/lib/client.h"
#include "core/quantity.h"
#include "server/app/server.h"
#include "tests/bench/ceilings.h"
#include "tests/bench/discarding_store.h"
#include "tests/bench/workload.h"

namespace tensorkeep::bench {
namespace {

constexpr v1::ByteOrder kOppositeOrder =
    kNativeOrder == v1::BYTE_ORDER_LITTLE ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE;

Status ServeForever(const std::string& address) {
  fmt::print(stderr, "listening on {}\n", address);
  while (true) pause();
}

Status ServeWire() {
  TK_ASSIGN_OR_RETURN(const auto rpc,
                      server::RpcServer::Start({.listen = "127.0.0.1:0"}, {DiscardingHandler()}));
  return ServeForever(rpc->address());
}

Status ServeDiscarding(const Path& path) {
  TK_ASSIGN_OR_RETURN(server::Storage storage, server::Storage::Open(Os::Real(), {path}));
  storage.objects = DiscardSegments(std::move(storage.objects));
  TK_ASSIGN_OR_RETURN(
      const auto running,
      server::Server::Start(std::move(storage), {.rpc = {.listen = "127.0.0.1:0"}}));
  return ServeForever(running->address());
}

Status Time(const std::string& name, uint64_t bytes, const std::function<Status()>& work) {
  const auto start = std::chrono::steady_clock::now();
  TK_RETURN_IF_ERROR(Annotate(work(), name));
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  fmt::print("{}\t{}\n", name, static_cast<double>(bytes) / took.count());
  std::fflush(stdout);
  return OkStatus();
}

Status Save(const std::string& name, const Client& client, const Workload& workload,
            bool compress = false) {
  const MemorySource source = workload.AsSource();
  return Time(name, workload.bytes().size(),
              [&] { return client.Save("bench", source, {.compress = compress}).status(); });
}

// So that the next measure pays neither for a base nor for the freeing of blocks.
Status Forget(const Client& client) {
  TK_RETURN_IF_ERROR(client.Delete("bench").status());
  sync();
  return OkStatus();
}

Status SaveAndLoad(const std::string& suffix, const Client& client, const Workload& workload,
                   std::string& loaded) {
  TK_RETURN_IF_ERROR(Save("durable save" + suffix, client, workload));
  const std::vector<LoadTarget> targets = workload.TargetsIn(AsMutableBytes(loaded));
  const auto load = [&]() -> Status {
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> checkpoint, client.Open("bench"));
    return checkpoint->Load(targets, {.order = workload.order()});
  };
  // A save bypasses the page cache, so the first load reads the disk.
  TK_RETURN_IF_ERROR(Time("cold load" + suffix, loaded.size(), load));
  std::ranges::fill(loaded, '\0');
  TK_RETURN_IF_ERROR(Time("warm load" + suffix, loaded.size(), load));
  if (loaded != AsText(workload.bytes())) return Damaged("the load does not match the save");
  return Forget(client);
}

class Measures {
 public:
  Measures(Path folder, const std::string& wire, const std::string& discarding,
           const std::string& real, const std::string& secured)
      : folder_(std::move(folder)),
        wire_(Transport::Create(wire, 4).value()),
        discarding_({.server = discarding}),
        real_({.server = real}),
        secured_({.server = secured}) {}

  Status Round(uint64_t round) {
    // A disk that has just rested is faster, so each of these takes its turn at going first.
    const std::vector<std::function<Status()>> on_disk = {
        [&] { return Disk(1, 1, 16); },
        [&] { return SaveAndLoad("", real_, floats_, loaded_); },
        [&] { return Disk(4, 4, 4); },
        [&] { return SaveAndLoad(", opposite order", real_, opposite_, loaded_); },
        // As many files as a save has segments, each of which must be synced by itself.
        [&] { return Disk(23, 4, 4); },
        [&] { return SaveCompressed(); },
        [&] { return SaveAndLoad(", TLS and tokens", secured_, floats_, loaded_); },
    };
    for (size_t i = 0; i < on_disk.size(); ++i)
      TK_RETURN_IF_ERROR(on_disk[(round + i) % on_disk.size()]());

    for (const int streams : {1, 2, 4}) {
      TK_RETURN_IF_ERROR(Time(fmt::format("wire: {}", Counted(streams, "stream")),
                              floats_.bytes().size(),
                              [&] { return SendOverWire(*wire_, floats_.bytes(), streams); }));
    }
    TK_RETURN_IF_ERROR(Save("discarded save", discarding_, floats_));
    TK_RETURN_IF_ERROR(Forget(discarding_));
    TK_RETURN_IF_ERROR(Save("discarded save, opposite order", discarding_, opposite_));
    return Forget(discarding_);
  }

 private:
  Status Disk(int files, int threads, uint64_t block_mib) {
    const Path folder = folder_ / "disk";
    TK_RETURN_IF_ERROR(MakeDirectories(Os::Real(), folder));
    TK_RETURN_IF_ERROR(Time(
        fmt::format("disk: {}, {}, {} MiB writes", Counted(files, "file"),
                    Counted(threads, "thread"), block_mib),
        floats_.bytes().size(),
        [&] { return WriteToDisk(folder, floats_.bytes(), files, threads, block_mib * kMiB); }));
    TK_RETURN_IF_ERROR(Os::Real().Remove(folder));
    sync();
    return OkStatus();
  }

  Status SaveCompressed() {
    TK_RETURN_IF_ERROR(Save("compressed bfloat16 save", real_, halves_, /*compress=*/true));
    return Forget(real_);
  }

  const Path folder_;
  const std::unique_ptr<Transport> wire_;
  const Client discarding_;
  const Client real_;
  const Client secured_;
  const Workload floats_{v1::DTYPE_FLOAT32, kNativeOrder};
  const Workload opposite_{v1::DTYPE_FLOAT32, kOppositeOrder};
  const Workload halves_{v1::DTYPE_BFLOAT16, kNativeOrder};
  std::string loaded_ = std::string(floats_.bytes().size(), '\0');
};

Status Run(const std::vector<std::string>& arguments) {
  if (arguments.size() == 7 && arguments[0] == "measure") {
    Measures measures(arguments[1], arguments[3], arguments[4], arguments[5], arguments[6]);
    for (uint64_t round = ParseWhole(arguments[2]).value_or(1); round > 0; --round)
      TK_RETURN_IF_ERROR(measures.Round(round));
    return OkStatus();
  }
  if (arguments.size() == 2 && arguments[0] == "client") {
    const Workload floats(v1::DTYPE_FLOAT32, kNativeOrder);
    std::string loaded(floats.bytes().size(), '\0');
    const Client client({.server = arguments[1]});
    while (std::getchar() != EOF) TK_RETURN_IF_ERROR(SaveAndLoad("", client, floats, loaded));
    return OkStatus();
  }
  server::KeepFreedMemory();
  if (arguments.size() == 1 && arguments[0] == "wire-server") return ServeWire();
  if (arguments.size() == 2 && arguments[0] == "discarding-server")
    return ServeDiscarding(arguments[1]);
  return Invalid("run this through ./dev bench");
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  const tensorkeep::Status status = tensorkeep::bench::Run({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "tensorkeep-bench: {}\n", tensorkeep::MessageOf(status));
  return status.ok() ? 0 : 1;
}
