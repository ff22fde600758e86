#include "client/transfer/pull.h"

#include <optional>
#include <set>

#include "client/lib/progress_meter.h"
#include "client/transfer/file_source.h"
#include "client/transfer/files/local_files.h"
#include "client/transfer/pull/file_set.h"
#include "client/transfer/pull/old_copy.h"
#include "client/transfer/pull/recipe.h"
#include "client/transfer/pull/staging_folder.h"
#include "client/transfer/pull/write_files.h"
#include "client/transfer/push/scan.h"

namespace tensorkeep {
namespace {

// Returns the absolute path, with symbolic links resolved, that the output will be renamed to.
StatusOr<Path> ChooseDestination(Os& os, const Path& path, const Recipe& recipe,
                                 bool may_descend = true) {
  std::error_code error;
  Path destination =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  if (error) return Invalid("cannot write to \"{}\": {}", path.string(), error.message());
  const bool names_folder = !destination.has_filename();
  if (names_folder) destination = destination.parent_path();

  const StatusOr<FileInfo> existing = os.Stat(destination);
  if (!existing.ok() && !absl::IsNotFound(existing.status())) return existing.status();
  const bool is_folder = existing.ok() && existing->kind == FileInfo::Kind::kDirectory;

  if (!recipe.folder && may_descend && (is_folder || names_folder || recipe.into_folder)) {
    return ChooseDestination(os, destination / recipe.files[0].file.path(), recipe,
                             /*may_descend=*/false);
  }
  if (const Path index = destination.string() + ".index.json";
      !recipe.folder && os.Stat(index).ok())
    return Invalid("{} exists, and would be left stale; remove it and its shards first",
                   index.string());
  if (!recipe.folder && may_descend && !recipe.suffix.empty()) {
    if (existing.ok())
      return Invalid("{} exists, and loaders would take it in place of the shards; remove it first",
                     path.string());
    return ChooseDestination(os, destination.string() + recipe.suffix, recipe,
                             /*may_descend=*/false);
  }
  if (!existing.ok()) return destination;

  if (!recipe.folder) {
    if (existing->kind == FileInfo::Kind::kFile) return destination;
    return Invalid("{} is a folder, a pipe or a device, and a pull would replace it",
                   path.string());
  }
  if (!is_folder)
    return Invalid("{} exists, and the checkpoint is a folder; choose a new path", path.string());
  RemoveAbandonedStaging(os, destination);
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, os.List(destination));
  if (!names.empty())
    return Invalid("{} is not empty; choose a new path, or remove it first", path.string());
  TK_ASSIGN_OR_RETURN(const FileInfo parent, os.Stat(destination.parent_path()));
  if (parent.device != existing->device || destination == std::filesystem::current_path(error)) {
    return Invalid(
        "{} is a mount point or the current folder, and cannot be replaced in one step; name a "
        "folder within it",
        path.string());
  }
  return destination;
}

// The user did not choose the names of the files beside the main one. So refuse to overwrite any
// existing file, unless it belongs to the model that is being replaced.
Status CheckCompanionPathsFree(Os& os, const Path& destination, const Recipe& recipe) {
  std::set<std::string> replaced;
  if (const StatusOr<Scan> old = ScanPath(os, destination, {}); old.ok()) {
    for (const ScannedFile& file : old->files) replaced.insert(file.relative);
  }
  for (const OutputFile& output_file : std::span(recipe.files).subspan(1)) {
    const Path path = destination.parent_path() / output_file.file.path();
    if (path == destination ||
        (!replaced.contains(output_file.file.path()) && os.Stat(path).ok())) {
      return Invalid(
          "the checkpoint has a further file, which would replace {}; pull into a new folder",
          path.string());
    }
  }
  return OkStatus();
}

Status MakeFolders(Os& os, const Path& path) {
  return AsLocalError(MakeDirectories(os, path, DirectorySync::kIfSupported));
}

// Returns null unless the source is a distant checkpoint, and the destination a readable file.
StatusOr<std::unique_ptr<OverOldCopy>> UseOldCopy(Os& os, const Source& source,
                                                  const Path& destination,
                                                  const OutputOptions& options) {
  const auto* const checkpoint = dynamic_cast<const Checkpoint*>(&source);
  if (checkpoint == nullptr || !os.Stat(destination).ok()) return nullptr;
  TK_ASSIGN_OR_RETURN(const bool is_nearby, checkpoint->IsNearby());
  if (is_nearby) return nullptr;
  StatusOr<std::unique_ptr<Source>> old = OpenPath(destination, {}, os);
  if (!old.ok()) return nullptr;
  return std::make_unique<OverOldCopy>(*checkpoint, *std::move(old), options.strip_prefix);
}

// Moves a folder into place, with the mode of any empty one that it replaces.
Status MoveFolder(Os& os, const Path& from, const Path& destination) {
  constexpr uint32_t kOwnerWrites = 0200;
  const std::optional<uint32_t> mode = ModeToKeep(os, from, destination);
  // Renaming a folder into another parent requires write permission on the folder itself.
  if (mode) TK_RETURN_IF_ERROR(SetModeIfSupported(os, from, *mode | kOwnerWrites));
  TK_RETURN_IF_ERROR(os.Rename(from, destination));
  return mode && (*mode & kOwnerWrites) == 0 ? SetModeIfSupported(os, destination, *mode)
                                             : OkStatus();
}

}  // namespace

StatusOr<PullResult> Pull(const Source& source, const Path& path, const OutputOptions& options,
                          const Control& control, Os& os) {
  TK_ASSIGN_OR_RETURN(Recipe recipe, MakeRecipe(source, path, options));
  const StatusOr<Path> destination = ChooseDestination(os, path, recipe);
  TK_RETURN_IF_ERROR(AsLocalError(destination.status()));
  const bool is_set = !recipe.folder && recipe.files.size() > 1;
  if (is_set) TK_RETURN_IF_ERROR(CheckCompanionPathsFree(os, *destination, recipe));
  PullResult result{.path = *destination,
                    .left_out = std::move(recipe.left_out),
                    .notes = std::move(recipe.notes)};
  for (const OutputFile& output_file : recipe.files) {
    result.file_count += output_file.file.directory() ? 0 : 1;
    result.bytes += output_file.output.size();
  }

  const Path parent = destination->parent_path();
  TK_RETURN_IF_ERROR(MakeFolders(os, parent));
  RemoveAbandonedStaging(os, parent);
  const StatusOr<std::unique_ptr<StagingFolder>> staging = StagingFolder::Create(os, parent);
  TK_RETURN_IF_ERROR(AsLocalError(staging.status()));
  const Path partial = (*staging)->output();
  ProgressMeter meter(control, result.bytes);
  const bool is_one_file = !recipe.folder && !is_set;
  std::vector<FileToWrite> files;
  for (const OutputFile& file : recipe.files) {
    const Path folder = recipe.folder ? *destination : parent;
    const bool is_main = !recipe.folder && files.empty();
    files.push_back({&file, is_one_file ? partial : partial / file.file.path(),
                     is_main ? *destination : folder / file.file.path()});
  }
  if (!is_one_file) TK_RETURN_IF_ERROR(MakeFolders(os, partial));
  TK_ASSIGN_OR_RETURN(const auto over_old, UseOldCopy(os, source, *destination, options));
  TK_RETURN_IF_ERROR(WriteFiles(os, over_old ? *over_old : source, files, meter, control.stop));
  if (over_old) result.spared_bytes = over_old->spared_bytes();
  if (is_one_file) {
    TK_RETURN_IF_ERROR(AsLocalError(os.Rename(partial, *destination)));
  } else {
    TK_RETURN_IF_ERROR(AsLocalError(is_set ? MoveFileSet(os, partial, *destination, recipe)
                                           : MoveFolder(os, partial, *destination)));
  }
  TK_RETURN_IF_ERROR(AsLocalError(SyncDirectoryIfSupported(os, parent)));
  return result;
}

}  // namespace tensorkeep
