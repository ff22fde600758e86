// Bearer tokens' secrets.
#pragma once

#include <string>
#include <string_view>

namespace tensorkeep {

// llama.cpp sends a token only if it has the form of the Hugging Face Hub's.
inline constexpr std::string_view kSecretPrefix = "hf_tk";

// Returns kSecretPrefix and 256 random bits in hex. Such a secret cannot be guessed, so an unsalted
// hash of it is safe to store.
std::string NewSecret();

// Returns the SHA-256 of `secret`, in hex.
std::string HashOfSecret(std::string_view secret);
bool IsHashOfSecret(std::string_view text);

}  // namespace tensorkeep
