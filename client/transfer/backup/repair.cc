#include "client/transfer/backup/repair.h"

#include <set>

#include "client/transfer/files/local_files.h"
#include "core/manifest/check.h"

namespace tensorkeep {
namespace {

// Sends the backup's copy of an object. Returns NOT_FOUND or DATA_LOSS if the backup has no intact
// copy.
Status SendCopy(const Client& client, Os& os, const Path& objects, const std::string& name) {
  TK_RETURN_IF_ERROR(CheckFilePath(name));
  const StatusOr<std::unique_ptr<File>> file = os.Open(objects / name, OpenMode::kRead);
  if (absl::IsNotFound(file.status())) return NotFound("the backup lacks {}", name);
  TK_RETURN_IF_ERROR(AsLocalError(file.status()));
  TK_ASSIGN_OR_RETURN(const FileInfo info, (*file)->Stat());
  return client.Repair(name, info.size, std::bind_front(&File::ReadAt, file->get()));
}

}  // namespace

StatusOr<RepairResult> VerifyAndRepair(const Client& client, const v1::CheckpointInfo& checkpoint,
                                       const Path& backup, const Control& control, Os& os) {
  const Path objects = backup / "objects";
  TK_RETURN_IF_ERROR(AsLocalError(Annotate(os.Stat(objects).status(), "that is not a backup")));
  RepairResult result;
  std::set<std::string> tried;
  // Repeat while objects get repaired, since a repaired manifest or index can reveal more damage.
  for (size_t mended_before = SIZE_MAX; mended_before != result.mended.size();) {
    mended_before = result.mended.size();
    TK_ASSIGN_OR_RETURN(result.verification, client.Verify(checkpoint, control));
    for (const std::string& name : result.verification.damaged_objects) {
      if (!tried.insert(name).second) continue;
      const Status sent = SendCopy(client.Until(control.stop), os, objects, name);
      if (absl::IsNotFound(sent) || absl::IsDataLoss(sent)) {
        result.failures.emplace_back(MessageOf(sent));
        continue;
      }
      TK_RETURN_IF_ERROR(sent);
      result.mended.push_back(name);
    }
  }
  return result;
}

}  // namespace tensorkeep
