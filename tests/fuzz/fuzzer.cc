// libFuzzer's entry points, for tools/fuzz.sh. Beside libFuzzer's own flags:
//   --target=NAME   what to fuzz; without it, the names are listed
//   --seeds=FOLDER  first write the target's seeds there
#include <algorithm>
#include <cstdlib>

#include "tests/fuzz/targets.h"
#include "tests/support/testing.h"

namespace tensorkeep::fuzz {
namespace {

const Target* chosen = nullptr;

std::string_view ValueOf(std::string_view flag, std::span<char*> arguments) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(flag)) return argument.substr(flag.size());
  }
  return "";
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::span arguments(*argv, *argc);
  const std::string_view name = ValueOf("--target=", arguments);
  const auto found = std::ranges::find(AllTargets(), name, &Target::name);
  if (found == AllTargets().end()) {
    for (const Target& target : AllTargets()) fmt::print("{}\n", target.name);
    std::exit(name.empty() ? 0 : 2);  // NOLINT(concurrency-mt-unsafe)
  }
  chosen = &*found;
  if (const Path folder = ValueOf("--seeds=", arguments); !folder.empty()) {
    for (int number = 0; const std::string& seed : SeedsWithCorpus(*chosen))
      WriteWholeFile(folder / fmt::format("seed-{}", number++), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Status status = chosen->run({reinterpret_cast<const char*>(data), size});
  if (IsFinding(status)) {
    fmt::print(stderr, "ERROR: {}\n", MessageOf(status));
    std::abort();
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  if (chosen->mutate != nullptr && seed % 4 != 0) {
    std::mt19937_64 random(seed);
    std::string input(data, data + size);
    if (chosen->mutate(input, random) && !input.empty() && input.size() <= max_size)
      return std::ranges::copy(input, data).out - data;
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

}  // namespace tensorkeep::fuzz
