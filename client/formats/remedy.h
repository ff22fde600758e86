// Errors that an option can get past. The library marks such an error, and each front end explains
// the way out in its own terms.
#pragma once

#include <cstdint>
#include <optional>

#include "core/base/status.h"

namespace tensorkeep {

enum class Remedy : uint8_t {
  // With ScanOptions::opaque.
  kStoreOpaque,
  // With ScanOptions::source_order.
  kStateSourceOrder,
  // With OutputOptions::only.
  kChooseTensors,
  // With an OutputOptions::only that matches everything, which writes no tensor as a view.
  kWriteEachTensor,
  // With OutputOptions::only or OutputOptions::lossy.
  kChooseOrAcceptLoss,
  // The same, or with an OutputOptions::cast to float32.
  kWidenOrAcceptLoss,
  // With an unspecified OutputOptions::order.
  kKeepSourceOrder,
  // With "torch" as OutputOptions::format, and OutputOptions::lossy if that must leave something
  // out.
  kConvertToTorch,
};

Status Suggest(Remedy remedy, Status error);
std::optional<Remedy> RemedyOf(const Status& error);

}  // namespace tensorkeep
