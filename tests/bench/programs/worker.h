// What the programs share that take orders from the benchmark.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include <iostream>

#include <absl/functional/function_ref.h>

#include "core/os/os.h"

namespace tensorkeep::bench {

// Maps a file until the process ends.
inline StatusOr<MutableBytes> Map(const Path& path) {
  TK_ASSIGN_OR_RETURN(const FileInfo file, Os::Real().Stat(path));
  void* const memory = mmap(nullptr, file.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                            open(path.c_str(), O_RDWR), 0);
  if (memory == MAP_FAILED) return Invalid("cannot map {}", path.string());
  return MutableBytes(static_cast<std::byte*>(memory), file.size);
}

// Takes an order from each line of the input, and answers "done".
inline Status Obey(absl::FunctionRef<Status(const std::string&)> carry_out) {
  std::cout << "ready\n";
  for (std::string order; std::cin >> order; std::cout << "done\n")
    TK_RETURN_IF_ERROR(carry_out(order));
  return OkStatus();
}

}  // namespace tensorkeep::bench
