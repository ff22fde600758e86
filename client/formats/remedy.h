// Errors that an option can overcome. The library marks such an error with a Remedy, and each front
// end names the option in its own terms.
#pragma once

#include <cstdint>
#include <optional>

#include "core/base/status.h"

namespace tensorkeep {

enum class Remedy : uint8_t {
  // Set ScanOptions::opaque.
  kStoreOpaque,
  // Set ScanOptions::source_order.
  kStateSourceOrder,
  // Set OutputOptions::only.
  kChooseTensors,
  // Set OutputOptions::only to match everything, so that no tensor is written as a view.
  kWriteEachTensor,
  // Set OutputOptions::only or OutputOptions::lossy.
  kChooseOrAcceptLoss,
  // Set OutputOptions::only or OutputOptions::lossy, or set OutputOptions::cast to float32.
  kWidenOrAcceptLoss,
  // Set OutputOptions::lossy to copy the weights as they are. Or set OutputOptions::only, and pull
  // to one file.
  kCopyUnconverted,
  // Set OutputOptions::order to unspecified.
  kKeepSourceOrder,
  // Set OutputOptions::format to "torch", and OutputOptions::lossy if that must leave something
  // out.
  kConvertToTorch,
  // Set OutputOptions::model.
  kNameModel,
};

Status Suggest(Remedy remedy, Status error);
std::optional<Remedy> RemedyOf(const Status& error);

}  // namespace tensorkeep
