// Making a new file in the zip form, which torch.load reads under weights_only=True.
#pragma once

#include <string_view>

#include "client/formats/format.h"

namespace tensorkeep::formats::torch {

// The contents of the record "byteorder".
std::string_view MarkerOf(v1::ByteOrder order);

// As Format describes them.
Status CheckHolds(const WantedTensor& tensor, const v1::Blob& blob);
Status CheckHoldsNode(const v1::StateNode& node);
StatusOr<Output> Compose(const Composition& composition);

}  // namespace tensorkeep::formats::torch
