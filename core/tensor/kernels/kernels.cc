#include "core/tensor/kernels/kernels.h"

#include <sys/auxv.h>

#include <vector>

namespace tensorkeep {

// Each of these namespaces holds one build of loops.cc.
namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
namespace z13 {
extern const Kernels kKernels;
}

std::span<const Kernels> SupportedKernels() {
  static const std::vector<Kernels> kSupported = [] {
    std::vector<Kernels> supported = {baseline::kKernels};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) supported.push_back(avx2::kKernels);
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      supported.push_back(avx512::kKernels);
    }
#elif defined(__s390x__)
    if ((getauxval(AT_HWCAP) & HWCAP_S390_VX) != 0) supported.push_back(z13::kKernels);
#endif
    return supported;
  }();
  return kSupported;
}

const Kernels& BestKernels() { return SupportedKernels().back(); }

}  // namespace tensorkeep
