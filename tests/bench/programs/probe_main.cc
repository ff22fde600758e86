// The parts of the benchmark that use none of Tensorkeep's protocol.
//
//   tensorkeep-probe relay PORT ROUND_TRIP_MS BYTES_PER_SECOND
//   tensorkeep-probe files STATE FOLDER
//   tensorkeep-probe sockets STATE [CERTIFICATE KEY]
//
// STATE is a file in memory. The last two take orders, "save" or "load", as tensorkeep-bench does.
#include "tests/bench/programs/probes.h"
#include "tests/bench/programs/relay.h"
#include "tests/bench/programs/worker.h"

namespace tensorkeep::bench {
namespace {

Status Run(std::vector<std::string> words) {
  words.resize(4);
  if (words[0] == "relay") {
    return Relay(std::stoi(words[1]),
                 {std::chrono::milliseconds(std::stoi(words[2])), std::stod(words[3])});
  }
  if (words[0] != "files" && words[0] != "sockets") return Invalid("run this through ./dev bench");
  TK_ASSIGN_OR_RETURN(const MutableBytes state, Map(words[1]));
  return Obey([&](const std::string& order) {
    if (words[0] == "sockets") return SendOverSockets(state, words[2], words[3]);
    return order == "save" ? SaveThroughMemory(state, words[2]) : ReadIntoPlace(state, words[2]);
  });
}

}  // namespace
}  // namespace tensorkeep::bench

int main(int argc, char** argv) {
  const tensorkeep::Status status = tensorkeep::bench::Run({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "tensorkeep-probe: {}\n", tensorkeep::MessageOf(status));
  return status.ok() ? 0 : 1;
}
