// The locks that keep segments' transactions apart from those that could upset them.
//
// A segment's transactions run side by side (Catalog::Append). They insert an object's row, make it
// live, and insert its references and its segment's row. They update no row that another shares, so
// the bytes that they store are charged later; see SegmentRow::pending_bytes.
//
// Each holds its project's lock, shared. It relies on three facts until it commits: its upload is
// open, its object is still being written, and the objects that it borrows from are live. So a
// transaction takes that lock exclusively before it ends an upload, abandons an object or drops a
// reference. The functions of objects.h that do those things see to that.
#pragma once

#include "server/catalog/transaction.h"

namespace tensorkeep::server {

// Locks the project of a checkpoint or an upload, if there is one with this id.
inline void LockProjectOf(Transaction& tx, const std::string& checkpoint, LockMode mode) {
  tx.Lock(mode, "SELECT project FROM checkpoints WHERE id = $1", checkpoint);
}

inline void LockProjectOfObject(Transaction& tx, const Hash& object) {
  tx.Lock(LockMode::kExclusive, "SELECT project FROM objects WHERE id = $1", object);
}

inline void LockAllProjects(Transaction& tx) {
  tx.Lock(LockMode::kExclusive, "SELECT name FROM projects");
}

// Keeps attempts at one segment from being recorded or abandoned at once. Lock the project first.
inline void LockSegment(Transaction& tx, const std::string& upload, uint32_t number) {
  tx.Lock(LockMode::kExclusive, "SELECT $1", fmt::format("{}/{}", upload, number));
}

}  // namespace tensorkeep::server
