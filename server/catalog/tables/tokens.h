// Bearer tokens and their rights.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/catalog/transaction.h"
#include "tensorkeep/v1/access.pb.h"

namespace tensorkeep::server {

void InsertToken(Transaction& tx, const v1::TokenInfo& token, const std::string& secret_sha256);
void RemoveToken(Transaction& tx, const std::string& id);

std::optional<v1::TokenInfo> FindToken(Transaction& tx, const std::string& id);
std::optional<v1::TokenInfo> FindTokenBySecret(Transaction& tx, const std::string& secret_sha256);
std::string SecretHashOf(Transaction& tx, const std::string& id);
// Returns all tokens, the oldest first.
std::vector<v1::TokenInfo> ListAllTokens(Transaction& tx);

}  // namespace tensorkeep::server
