// Bearer tokens' secrets.
#pragma once

#include <string>
#include <string_view>

namespace tensorkeep {

// "tk_" and 256 random bits in hex. That is too many to guess, so a plain hash of it is safe to
// store.
std::string NewSecret();

// SHA-256, in hex.
std::string HashOfSecret(std::string_view secret);
bool IsHashOfSecret(std::string_view text);

}  // namespace tensorkeep
