#include "server/catalog/sqlite/witness.h"

#include "core/base/hash.h"
#include "core/base/quantity.h"
#include "core/base/text.h"

namespace tensorkeep::server {
namespace {

// All notes have the same length, so that each overwrites the previous one completely.
std::string NoteOf(const Lineage& catalog) {
  return fmt::format("{} {:019}\n", catalog.id, catalog.commits);
}

Status CheckAgainst(std::string_view note, const Lineage& catalog) {
  const std::string_view id = note.substr(0, catalog.id.size());
  const std::optional<uint64_t> commits = ParseUnsigned(note.substr(id.size() + 1, 19));
  if (!Hash::FromHex(id) || !commits) return OkStatus();
  if (id != catalog.id)
    return Damaged("the catalog is {}",
                   catalog.commits == 0 ? "missing or empty" : "another store's");
  if (*commits <= catalog.commits) return OkStatus();
  return Damaged("the catalog is out of date: it lacks the last {}",
                 Counted(*commits - catalog.commits, "change"));
}

}  // namespace

StatusOr<Witness> Witness::Open(Os& os, const Path& path, const Lineage& catalog) {
  TK_ASSIGN_OR_RETURN(std::unique_ptr<File> file, os.Open(path, OpenMode::kOpenOrCreate));
  std::string note(NoteOf(catalog).size(), '\0');
  const Status read = file->ReadAt(0, AsMutableBytes(note));
  if (!absl::IsOutOfRange(read)) TK_RETURN_IF_ERROR(read);
  if (read.ok()) TK_RETURN_IF_ERROR(CheckAgainst(note, catalog));
  Witness witness(std::move(file));
  witness.Note(catalog);
  return witness;
}

void Witness::Note(const Lineage& catalog) {
  file_->WriteAt(0, AsBytes(NoteOf(catalog))).IgnoreError();
}

}  // namespace tensorkeep::server
