#include "core/base/secret.h"

#include <openssl/sha.h>

#include <absl/strings/escaping.h>

#include "core/base/hash.h"

namespace tensorkeep {

std::string NewSecret() {
  return std::string(kSecretPrefix) + RandomHash().Hex() + RandomHash().Hex();
}

std::string HashOfSecret(std::string_view secret) {
  std::string hash(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(),
         reinterpret_cast<unsigned char*>(hash.data()));
  return absl::BytesToHexString(hash);
}

bool IsHashOfSecret(std::string_view text) {
  return text.size() == size_t{2} * SHA256_DIGEST_LENGTH &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace tensorkeep
