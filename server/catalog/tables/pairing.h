// Which store the catalog belongs to.
#pragma once

#include <optional>
#include <string>

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

struct PairingRow {
  Hash catalog;
  // The name of an object that only this catalog's store has. Empty until that is written.
  std::string marker;
  // The store's location, which is needed because a copy of the store has the marker too. Empty
  // until the store is first served.
  std::string store;

  static auto Columns() {
    using Row = PairingRow;
    return std::tuple(TK_COLUMN(catalog), TK_COLUMN(marker), TK_COLUMN(store));
  }
};

inline std::optional<PairingRow> FindPairing(Transaction& tx) {
  return tx.First<PairingRow>("SELECT * FROM pairing");
}

inline void PutPairing(Transaction& tx, const PairingRow& row) {
  tx.Run("DELETE FROM pairing");
  tx.Insert("pairing", row);
}

}  // namespace tensorkeep::server
