// Addresses as users write them.
#pragma once

#include <string_view>

#include "core/status.h"

namespace tensorkeep {

// HOST:PORT.
Status CheckAddress(std::string_view address);

// Whether the address can only be this machine's. No name but "localhost" is looked at.
bool IsLoopback(std::string_view address);

}  // namespace tensorkeep
