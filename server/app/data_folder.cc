#include "server/app/data_folder.h"

#include <algorithm>

#include "core/text.h"
#include "server/catalog/sqlite/connection.h"
#include "server/objects/disk_store.h"
#include "server/segments/format.h"

namespace tensorkeep::server {
namespace {

Status CheckIsOursOrEmpty(Os& os, const Path& path) {
  TK_ASSIGN_OR_RETURN(std::vector<std::string> names, os.List(path));
  if (std::ranges::find(names, kFormatFile) != names.end()) return OkStatus();
  std::erase_if(
      names, [](const std::string& name) { return name == "lost+found" || name.starts_with('.'); });
  if (names.empty()) return OkStatus();
  return Error(StatusCode::kFailedPrecondition,
               "{} holds {} and is not a Tensorkeep folder; choose an empty or new one",
               path.string(), Quoted(names[0]));
}

Status WriteAndSync(File& file, std::string_view text) {
  TK_RETURN_IF_ERROR(file.WriteAt(0, AsBytes(text)));
  return file.Sync();
}

// Whoever made them, be it a start that failed, may not have. Some may be closed to this user.
void SyncFoldersAbove(Os& os, const Path& path) {
  for (Path folder = std::filesystem::absolute(path); folder.has_relative_path();) {
    folder = folder.parent_path();
    os.SyncDirectory(folder).IgnoreError();
  }
}

Status CheckOrWriteFormat(Os& os, File& file, const Path& path) {
  constexpr uint64_t kLongest = 64;
  TK_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  std::string found(std::min(info.size, kLongest), '\0');
  TK_RETURN_IF_ERROR(file.ReadAt(0, AsMutableBytes(found)));
  if (found == FormatFileText()) return OkStatus();
  // A loss of power during the first start can leave it with its size and without its bytes.
  if (found.find_first_not_of('\0') == std::string::npos) {
    SyncFoldersAbove(os, path);
    return WriteAndSync(file, FormatFileText());
  }
  return Error(
      StatusCode::kFailedPrecondition,
      "{} is in the format {}, and this server reads \"tensorkeep {}\"; use a newer server",
      path.string(), Quoted(found.substr(0, found.find('\n'))), kFormatVersion);
}

StatusOr<DataFolder> OpenWithoutCatalog(Os& os, const Path& path) {
  DataFolder folder;
  TK_ASSIGN_OR_RETURN(folder.lock, os.Open(path / kFormatFile, OpenMode::kOpenOrCreate));
  TK_ASSIGN_OR_RETURN(const bool locked, folder.lock->TryLock());
  if (!locked)
    return Error(StatusCode::kFailedPrecondition, "{} is in use by another server", path.string());
  TK_RETURN_IF_ERROR(CheckOrWriteFormat(os, *folder.lock, path));
  TK_RETURN_IF_ERROR(os.SyncDirectory(path));
  TK_ASSIGN_OR_RETURN(folder.objects, OpenDiskStore(os, path / kObjectsFolder));
  return folder;
}

StatusOr<std::unique_ptr<Catalog>> OpenCurrentCatalog(Os& os, const Path& path,
                                                      ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(auto catalog, Catalog::Open(SqliteDatabase(os, path / kCatalogFile)));
  TK_RETURN_IF_ERROR(CheckCatalogIsComplete(*catalog, objects));
  return catalog;
}

Status CheckCatalogIsSound(Os& os, const Path& path, ObjectStore& objects) {
  TK_ASSIGN_OR_RETURN(const auto catalog, OpenCurrentCatalog(os, path, objects));
  return catalog->Read([](Transaction& tx) {
    const bool sound = tx.First<std::string>("PRAGMA integrity_check(1)") == "ok";
    return sound ? OkStatus() : Damaged("the catalog is malformed");
  });
}

// The witness goes last, so that a server refuses whatever a crash leaves of the old catalog.
Status MoveCatalog(Os& os, const Path& from, const Path& to) {
  const std::string database(kCatalogFile);
  for (const std::string& name :
       {database, database + "-wal", database + "-journal", std::string(kWitnessFile)}) {
    const Status moved = os.Rename(from / name, to / name);
    if (absl::IsNotFound(moved)) continue;
    TK_RETURN_IF_ERROR(moved);
    TK_RETURN_IF_ERROR(os.SyncDirectory(to));
    TK_RETURN_IF_ERROR(os.SyncDirectory(from));
  }
  return OkStatus();
}

Status ListLeftovers(Os& os, const Survey& survey, const Path& path) {
  std::string lines;
  for (const std::string& name : survey.leftovers)
    lines += fmt::format("{}/{}\n", kObjectsFolder, Printable(name));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, os.Open(path, OpenMode::kOpenOrCreate));
  return WriteAndSync(*file, lines);
}

}  // namespace

StatusOr<DataFolder> DataFolder::Open(Os& os, const Path& path) {
  TK_RETURN_IF_ERROR(MakeDirectories(os, path));
  TK_RETURN_IF_ERROR(CheckIsOursOrEmpty(os, path));
  TK_ASSIGN_OR_RETURN(DataFolder folder, OpenWithoutCatalog(os, path));
  StatusOr<std::unique_ptr<Catalog>> catalog = OpenCurrentCatalog(os, path, *folder.objects);
  if (absl::IsDataLoss(catalog.status())) {
    return Damaged("{}; put the right one back, or run `tensorkeep-server rebuild --data {}`",
                   MessageOf(catalog.status()), path.string());
  }
  TK_ASSIGN_OR_RETURN(folder.catalog, std::move(catalog));
  TK_RETURN_IF_ERROR(os.SyncDirectory(path));
  return folder;
}

StatusOr<std::optional<Rebuilt>> RebuildCatalog(Os& os, const Path& path, bool force) {
  TK_RETURN_IF_ERROR(Annotate(os.Stat(path / kObjectsFolder).status(), "this is not a store"));
  TK_ASSIGN_OR_RETURN(const DataFolder folder, OpenWithoutCatalog(os, path));
  if (!force) {
    Status sound = CheckCatalogIsSound(os, path, *folder.objects);
    if (sound.ok()) return std::nullopt;
    if (!absl::IsDataLoss(sound)) return sound;
  }

  Rebuilt rebuilt = {.kept_in = path / fmt::format("before-rebuild-{}", os.NowUnixMs())};
  TK_ASSIGN_OR_RETURN(rebuilt.survey, SurveyObjects(*folder.objects));
  TK_RETURN_IF_ERROR(MakeDirectories(os, rebuilt.kept_in));
  TK_RETURN_IF_ERROR(ListLeftovers(os, rebuilt.survey, rebuilt.kept_in / "leftovers.txt"));
  TK_RETURN_IF_ERROR(MoveCatalog(os, path, rebuilt.kept_in));
  TK_ASSIGN_OR_RETURN(const auto catalog, Catalog::Open(SqliteDatabase(os, path / kCatalogFile)));
  TK_RETURN_IF_ERROR(catalog->Write([&](Transaction& tx) { InsertSurvey(tx, rebuilt.survey); }));
  return rebuilt;
}

}  // namespace tensorkeep::server
