#include "client/transfer/backup/backup.h"

#include <set>

#include "client/transfer/backup/sums.h"
#include "client/transfer/files/local_files.h"
#include "core/manifest/check.h"
#include "core/os/appender.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kObjects = "objects";

// Writes the files of a backup. Each is renamed into place only when it is complete and synced, so
// that even an interrupted backup can serve as a base. The last file makes the folder a store, and
// is renamed only once all others are durable.
class BackupWriter {
 public:
  BackupWriter(Os& os, Path folder, Path base)
      : os_(os), folder_(std::move(folder)), base_(std::move(base)) {}

  Status Prepare() {
    if (!base_.empty()) TK_RETURN_IF_ERROR(os_.Stat(base_ / kObjects).status());
    TK_RETURN_IF_ERROR(MakeDirectories(os_, folder_));
    TK_ASSIGN_OR_RETURN(std::vector<std::string> names, os_.List(folder_));
    std::erase(names, "lost+found");
    if (!names.empty()) return Invalid("{} is not empty; choose a new folder", folder_.string());
    TK_RETURN_IF_ERROR(MakeDirectories(os_, folder_ / kObjects));
    CloseToOthers(folder_, 0700);
    CloseToOthers(folder_ / kObjects, 0700);
    TK_ASSIGN_OR_RETURN(sums_, SumsWriter::Create(os_, folder_));
    if (base_.empty()) return OkStatus();
    TK_ASSIGN_OR_RETURN(in_base_, FindSoundFiles(os_, base_));
    return OkStatus();
  }

  std::vector<std::string> StartOver() {
    file_.reset();
    wanted_.clear();
    result_.problems.clear();
    std::vector<std::string> have;
    have.reserve(in_base_.size() + written_.size());
    for (const auto& [path, sum] : in_base_) have.push_back(path);
    // Request the damaged files again, so that the server reports them again.
    std::ranges::set_difference(written_, damaged_, std::back_inserter(have));
    return have;
  }

  Status Take(const v1::BackupResponse& part) {
    if (!part.damage().empty()) {
      result_.problems.push_back(part.damage());
      damaged_.insert(part.path());
      if (part.path() == path_ && left_ > 0) file_.reset();
      return OkStatus();
    }
    if (!part.path().empty()) TK_RETURN_IF_ERROR(StartFile(part));
    if (part.data().empty()) return OkStatus();
    if (!file_ || part.data().size() > left_)
      return Error(StatusCode::kInternal, "the server sent data for no file");
    left_ -= part.data().size();
    if (sum_) sum_->Add(AsBytes(part.data()));
    result_.received_bytes += part.data().size();
    return file_->Append(AsBytes(part.data()));
  }

  StatusOr<BackupResult> Finish() {
    // An interrupted attempt may have fetched files that the store has deleted since.
    for (const std::string& path : written_) {
      if (!wanted_.contains(path)) TK_RETURN_IF_ERROR(os_.Remove(folder_ / path));
    }
    TK_RETURN_IF_ERROR(sums_->Sync());
    TK_RETURN_IF_ERROR(os_.SyncDirectory(folder_ / kObjects));
    TK_RETURN_IF_ERROR(os_.SyncDirectory(folder_));
    TK_RETURN_IF_ERROR(FinishFile());
    TK_RETURN_IF_ERROR(os_.SyncDirectory(folder_));
    result_.file_count = wanted_.size();
    return result_;
  }

 private:
  Status StartFile(const v1::BackupResponse& first) {
    TK_RETURN_IF_ERROR(FinishFile());
    TK_RETURN_IF_ERROR(CheckFilePath(first.path()));
    path_ = first.path();
    wanted_.insert(path_);
    if (first.unchanged()) return written_.insert(path_).second ? LinkFromBase() : OkStatus();
    left_ = first.size();
    sum_ = first.checked() ? std::optional(FileSum()) : std::nullopt;
    TK_RETURN_IF_ERROR(os_.Remove(partial_));
    TK_ASSIGN_OR_RETURN(file_, Appender::Create(os_, partial_, left_));
    CloseToOthers(partial_, 0600);
    return OkStatus();
  }

  Status LinkFromBase() {
    const auto found = in_base_.find(path_);
    if (found == in_base_.end())
      return Error(StatusCode::kInternal, "the server left out {}", path_);
    TK_RETURN_IF_ERROR(os_.Link(base_ / path_, folder_ / path_));
    return sums_->Add(path_, found->second);
  }

  // Errors are ignored: the folder may belong to another user, or its file system may have no
  // modes. The folder, its subfolder and each file are all restricted, and one success protects the
  // data.
  void CloseToOthers(const Path& path, uint32_t mode) { os_.SetMode(path, mode).IgnoreError(); }

  Status FinishFile() {
    const std::unique_ptr<Appender> file = std::move(file_);
    if (!file) return OkStatus();
    if (left_ > 0) return Error(StatusCode::kInternal, "the server cut {} short", path_);
    TK_RETURN_IF_ERROR(file->Finish());
    written_.insert(path_);
    TK_RETURN_IF_ERROR(os_.Rename(partial_, folder_ / path_));
    return sum_ ? sums_->Add(path_, sum_->Finish()) : OkStatus();
  }

  Os& os_;
  const Path folder_;
  const Path base_;
  const Path partial_ = folder_ / ".partial";
  std::optional<SumsWriter> sums_;
  std::map<std::string, Hash> in_base_;
  std::set<std::string> damaged_;
  std::set<std::string> written_;
  std::set<std::string> wanted_;

  std::string path_;
  std::unique_ptr<Appender> file_;
  uint64_t left_ = 0;
  // The current file's checksum. Unset unless the server has verified the file.
  std::optional<FileSum> sum_;
  BackupResult result_;
};

}  // namespace

StatusOr<BackupResult> BackUp(const Client& client, const Path& folder, const Path& base, Os& os) {
  BackupWriter writer(os, folder.has_filename() ? folder : folder.parent_path(), base);
  TK_RETURN_IF_ERROR(AsLocalError(writer.Prepare()));
  TK_RETURN_IF_ERROR(client.Backup(
      [&] { return writer.StartOver(); },
      [&](const v1::BackupResponse& part) { return AsLocalError(writer.Take(part)); }));
  StatusOr<BackupResult> result = writer.Finish();
  return result.ok() ? std::move(result) : AsLocalError(result.status());
}

}  // namespace tensorkeep
