// Making a new file in the zip form, which torch.load reads under weights_only=True.
#pragma once

#include <string_view>

#include "client/formats/format.h"

namespace tensorkeep::formats::torch {

// Returns the contents of the record "byteorder" for this order.
std::string_view MarkerOf(v1::ByteOrder order);

// The implementations of Format::check_holds, Format::check_holds_node and Format::compose.
Status CheckHolds(const WantedTensor& tensor, const v1::Blob& blob);
Status CheckHoldsNode(const v1::StateNode& node);
StatusOr<Output> Compose(const Composition& composition);

}  // namespace tensorkeep::formats::torch
