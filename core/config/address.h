// Addresses as users write them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace tensorkeep {

// HOST:PORT.
Status CheckAddress(std::string_view address);

// Of a list with commas or spaces between them.
std::vector<std::string> SplitAddresses(const std::string& list);

// Whether the address can only be this machine's. No name but "localhost" is looked at.
bool IsLoopback(std::string_view address);

}  // namespace tensorkeep
