#include "core/os/host.h"

#include <fstream>

#include "core/base/hash.h"

namespace tensorkeep {

std::string BootId() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return boot;
}

std::string LocalHostId() {
  const std::string boot = BootId();
  return boot.empty() ? "" : HashOf(AsBytes(boot)).Encode();
}

}  // namespace tensorkeep
