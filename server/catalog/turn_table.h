// Turns: what some server is doing now, so that the others need not, or must wait.
#pragma once

#include <cstdint>
#include <string>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// Forgets the turns that have run out. False if someone has this one.
bool TakeTurn(Transaction& tx, const std::string& job, const std::string& subject,
              const Hash& holder, int64_t until_ms);
// False if it has run out.
bool ExtendTurn(Transaction& tx, const Hash& holder, int64_t until_ms);
void EndTurn(Transaction& tx, const Hash& holder);

// For any subject.
bool IsUnderWay(Transaction& tx, const std::string& job);

}  // namespace tensorkeep::server
