// The ranks of a job, as threads that each have a client, for ranks.py. Prints "NAME<tab>VALUE".
//
//   tensorkeep-ranks SERVERS save|restore RANKS STEP   with small tensors
//   tensorkeep-ranks SERVERS turns RANKS JOBS          one rank's call, while open saves take turns
//   tensorkeep-ranks SERVERS segments WRITERS EACH TENSORS   a save of many segments of 1 MiB or
//   less tensorkeep-ranks SERVERS columns PARTS PART        prints these columns of the run
//   "tensor"
#include <chrono>
#include <iostream>

#include "core/base/hash.h"
#include "core/base/parallel.h"
#include "core/manifest/name.h"
#include "tests/bench/programs/heap_meter.h"
#include "tests/support/ranks.h"

namespace tensorkeep::bench {
namespace {

// The same for every size of job, so that the sizes meet the same contention for two cores.
constexpr int kRanksAtOnce = 15;

double SecondsOf(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Client ClientOfRank(const std::string& servers) {
  return Client({.server = servers, .parallelism = 1, .transport = TransportChoice::kGrpc});
}

using RankWork = std::function<void(const Client&, uint32_t rank)>;

void RunRanks(const std::string& servers, uint32_t ranks, int at_once, const RankWork& work) {
  Must(ParallelFor(ranks, at_once, {}, [&](size_t rank, const std::stop_token&) {
    work(ClientOfRank(servers), rank);
    return OkStatus();
  }));
}

// The last rank runs alone, so that the heap's growth is its own.
void RunJob(const std::string& servers, uint32_t ranks, const RankWork& work) {
  RunRanks(servers, ranks - 1, kRanksAtOnce, work);
  const Client client = ClientOfRank(servers);
  fmt::print("heap\t{}\n", PeakHeapOf([&] { work(client, ranks - 1); }));
}

void Save(const std::string& servers, const std::string& run, const JobState& job) {
  const Client leader = ClientOfRank(servers);
  v1::Manifest manifest = job.Describe();
  SaveOptions options;
  if (job.step > 0) {
    options.shards_from = Must(leader.List(run + "@latest"))[0].id();
    manifest.clear_shards();
  }
  Upload upload = Must(leader.Begin(run, manifest, options));
  std::atomic<uint64_t> sent_bytes = 0;
  RunJob(servers, job.ranks, [&](const Client& client, uint32_t rank) {
    sent_bytes += job.Write(client, upload.id(), rank);
  });
  Must(upload.Commit());
  fmt::print("values\t{}\n", sent_bytes.load());
}

void Restore(const std::string& servers, const std::string& run, const JobState& job) {
  const auto held = Must(ClientOfRank(servers).OpenPart(run, {0, job.ranks}));
  const std::string name = NameById(run, held->info().id());
  RunJob(servers, job.ranks, [&](const Client& client, uint32_t rank) {
    job.Restore(*Must(client.OpenPart(name, {rank, job.ranks, /*holds_lease=*/false})), rank);
  });
  fmt::print("values\t{}\n", job.ranks * (job.tensors * job.row_bytes + JobState::kGeneratorBytes));
}

void TakeTurns(const std::string& servers, const JobState& job, uint32_t jobs) {
  constexpr uint32_t kCalls = 200;
  const Client client = ClientOfRank(servers);
  const v1::Manifest manifest = job.Describe();
  std::vector<Upload> uploads;
  while (uploads.size() < jobs)
    uploads.push_back(Must(client.Begin(fmt::format("turns-{}", uploads.size()), manifest)));
  const auto write = [&](uint32_t first, uint32_t end) {
    for (uint32_t call = first; call < end; ++call)
      job.Write(client, uploads[call % jobs].id(), call / jobs);
  };
  // By then, each server has met each job.
  const uint32_t warm = 6 * jobs;
  write(0, warm);
  fmt::print("seconds\t{}\n", SecondsOf([&] { write(warm, warm + kCalls); }) / kCalls);
}

// Each writer has a row of every tensor. Two rows of the first `each` tensors do not fit in one
// segment, and those of the others have one byte.
void WriteSegments(const std::string& servers, uint32_t writers, uint32_t each, uint32_t tensors) {
  const std::string values = RandomBytes(kMiB / 2 + 1, 1);
  const auto build = [&](uint32_t first, uint32_t end) {
    CheckpointBuilder builder;
    for (uint32_t tensor = 0; tensor < tensors; ++tensor) {
      const Bytes row = AsBytes(values).first(tensor < each ? values.size() : 1);
      builder.AddTensor(JobState::NameOf(tensor), v1::DTYPE_UINT8, {writers, row.size()});
      for (uint32_t writer = first; writer < end; ++writer) {
        const Box box = {{writer, 0}, {1, row.size()}};
        if (end - first == writers) builder.AddShard(tensor, box, writer);
        if (end - first == 1) builder.AddValues(tensor, box, row);
      }
    }
    return builder;
  };
  const Client leader = ClientOfRank(servers);
  const v1::Manifest manifest = Must(build(0, writers).Describe());
  std::optional<Upload> upload;
  const std::string run = "segments-" + RandomHash().Hex();
  fmt::print("begin\t{}\n", SecondsOf([&] { upload.emplace(Must(leader.Begin(run, manifest))); }));
  const RankWork write = [&](const Client& client, uint32_t writer) {
    Must(client.Join(upload->id()).Write(Must(build(writer, writer + 1).Build()), writer));
  };
  const int at_once = static_cast<int>(writers);
  fmt::print("write\t{}\n", SecondsOf([&] { RunRanks(servers, writers, at_once, write); }));
  fmt::print("commit\t{}\n", SecondsOf([&] { Must(upload->Commit()); }));
}

void PrintColumns(const std::string& servers, uint32_t parts, uint32_t part) {
  const std::unique_ptr<Checkpoint> checkpoint = Must(ClientOfRank(servers).Open("tensor"));
  const auto& shape = checkpoint->manifest().blobs(0).shape();
  const Box columns = {{0, shape[1] / parts * part}, {shape[0], shape[1] / parts}};
  std::string values(Must(checkpoint->Find("w")).bytes / parts, '\0');
  Must(checkpoint->Load({"w", AsMutableBytes(values), columns}));
  std::cout << values;
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  namespace bench = tensorkeep::bench;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto number = [&](size_t index) -> uint32_t { return std::stoul(words.at(index)); };
  const std::string& servers = words.at(0);
  const std::string run = "job-" + words.at(2);
  const tensorkeep::JobState job = {.ranks = number(2), .tensors = 128, .step = number(3)};
  if (words[1] == "save") bench::Save(servers, run, job);
  if (words[1] == "restore") bench::Restore(servers, run, job);
  if (words[1] == "columns") bench::PrintColumns(servers, number(2), number(3));
  if (words[1] == "turns") bench::TakeTurns(servers, job, number(3));
  if (words[1] == "segments") bench::WriteSegments(servers, number(2), number(3), number(4));
}
