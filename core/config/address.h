// Addresses as users write them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace tensorkeep {

// Returns an error unless `address` has the form HOST:PORT.
Status CheckAddress(std::string_view address);

// Splits a list of addresses that are separated by commas or spaces.
std::vector<std::string> SplitAddresses(const std::string& list);

// Whether the address is a loopback address. Names are not resolved; only "localhost" counts.
bool IsLoopback(std::string_view address);

}  // namespace tensorkeep
