// The catalog's side of the store's journal: which subjects have changed, and in which revision.
//
// A subject is a checkpoint, a past checkpoint, a run, a project or a token. The functions that
// write their rows call Transaction::NoteChange, and each transaction in which that happened makes
// a revision.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/manifest/name.h"
#include "server/catalog/transaction.h"

namespace tensorkeep::server {

inline constexpr std::string_view kCheckpointSubject = "checkpoint:";
inline constexpr std::string_view kPastSubject = "past:";
inline constexpr std::string_view kScopeSubject = "scope:";
inline constexpr std::string_view kTokenSubject = "token:";

std::string CheckpointSubject(std::string_view id);
std::string PastSubject(std::string_view id);
// A scope whose run is empty stands for its project.
std::string ScopeSubject(const Name& scope);
std::string TokenSubject(std::string_view id);

struct Revision {
  uint64_t number = 0;
  // Chosen at random. A catalog that has gone back in time reuses revision numbers, but never
  // nonces.
  Hash nonce;

  bool operator==(const Revision&) const = default;
  static auto Columns() {
    using Row = Revision;
    return std::tuple(TK_COLUMN(number), TK_COLUMN(nonce));
  }
};

// Makes a revision of the changes that the transaction has noted, if there are any.
void SealChanges(Transaction& tx);

// Forgets all revisions and changes, and starts again at this number.
void RestartRevisions(Transaction& tx, uint64_t number);

// Returns a revision with the number 0 if there is none.
Revision LatestRevision(Transaction& tx);
uint64_t OldestRevisionNumber(Transaction& tx);
bool HasRevision(Transaction& tx, const Revision& revision);

// Returns the subjects that changed after this revision. The list is complete only if `number` is
// at least that of the oldest revision.
std::vector<std::string> ListChangedAfter(Transaction& tx, uint64_t number);

// Returns every subject for which the catalog has any state.
std::vector<std::string> ListAllSubjects(Transaction& tx);

// Finds the newest revision that was made before `made_ms` and is at most `number`, and forgets all
// revisions before it.
void ForgetOldRevisions(Transaction& tx, uint64_t number, int64_t made_ms);

}  // namespace tensorkeep::server
