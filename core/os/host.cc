#include "core/os/host.h"

#include <fstream>

#include "core/base/hash.h"

namespace tensorkeep {

const std::string& LocalHostId() {
  static const auto* const kId = [] {
    std::string boot;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    return new std::string(boot.empty() ? "" : HashOf(AsBytes(boot)).Encode());
  }();
  return *kId;
}

}  // namespace tensorkeep
