#include "client/transfer/backup.h"

#include <set>

#include "client/transfer/local_files.h"
#include "core/manifest_check.h"
#include "core/os/appender.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kObjects = "objects";

// A file gets its name once it is whole and synced, so that any backup can be a base. The last,
// which makes the folder a store, gets it once all others are durable.
class BackupWriter {
 public:
  BackupWriter(Os& os, Path folder, Path base)
      : os_(os), folder_(std::move(folder)), base_(std::move(base)) {}

  Status Prepare() {
    if (!base_.empty()) {
      TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, os_.List(base_ / kObjects));
      for (const std::string& name : names) in_base_.insert(Path(kObjects) / name);
    }
    TK_RETURN_IF_ERROR(MakeDirectories(os_, folder_));
    TK_ASSIGN_OR_RETURN(std::vector<std::string> names, os_.List(folder_));
    std::erase(names, "lost+found");
    if (!names.empty()) return Invalid("{} is not empty; choose a new folder", folder_.string());
    return MakeDirectories(os_, folder_ / kObjects);
  }

  std::vector<std::string> StartOver() {
    file_.reset();
    wanted_.clear();
    result_.problems.clear();
    std::vector<std::string> have(in_base_.begin(), in_base_.end());
    have.insert(have.end(), written_.begin(), written_.end());
    return have;
  }

  Status Take(const v1::BackupResponse& part) {
    if (!part.damage().empty()) {
      result_.problems.push_back(part.damage());
      if (part.path() == path_) file_.reset();
      return OkStatus();
    }
    if (!part.path().empty()) TK_RETURN_IF_ERROR(StartFile(part));
    if (part.data().empty()) return OkStatus();
    if (!file_ || part.data().size() > left_)
      return Error(StatusCode::kInternal, "the server sent data for no file");
    left_ -= part.data().size();
    result_.received_bytes += part.data().size();
    return file_->Append(AsBytes(part.data()));
  }

  StatusOr<BackupResult> Finish() {
    // A try that broke off may have fetched what has been deleted since.
    for (const std::string& path : written_) {
      if (!wanted_.contains(path)) TK_RETURN_IF_ERROR(os_.Remove(folder_ / path));
    }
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
    if (first.unchanged())
      return written_.insert(path_).second ? os_.Link(base_ / path_, folder_ / path_) : OkStatus();
    left_ = first.size();
    TK_RETURN_IF_ERROR(os_.Remove(partial_));
    TK_ASSIGN_OR_RETURN(file_, Appender::Create(os_, partial_, left_));
    return OkStatus();
  }

  Status FinishFile() {
    const std::unique_ptr<Appender> file = std::move(file_);
    if (!file) return OkStatus();
    if (left_ > 0) return Error(StatusCode::kInternal, "the server cut {} short", path_);
    TK_RETURN_IF_ERROR(file->Finish());
    written_.insert(path_);
    return os_.Rename(partial_, folder_ / path_);
  }

  Os& os_;
  const Path folder_;
  const Path base_;
  const Path partial_ = folder_ / ".partial";
  std::set<std::string> in_base_;
  std::set<std::string> written_;
  std::set<std::string> wanted_;

  std::string path_;
  std::unique_ptr<Appender> file_;
  uint64_t left_ = 0;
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
