#include "client/transfer/pull/write_files.h"

#include <set>

#include "client/transfer/files/local_files.h"
#include "client/transfer/pull/stream_output.h"
#include "core/base/stop.h"
#include "core/os/appender.h"

namespace tensorkeep {

namespace {

// A sync waits for the disk. Past this many files, one sync of the whole file system is quicker,
// even though it also writes out what other programs have left in the cache.
constexpr size_t kMostFilesSyncedSingly = 100;
// Direct I/O waits for the disk too, which is worth it only for a file of this size.
constexpr uint64_t kLeastDirectBytes = 4 * kMiB;

Status ChooseMode(Os& os, const FileToWrite& file) {
  if (const std::optional<uint32_t> kept = ModeToKeep(os, file.path, file.destination))
    return SetModeIfSupported(os, file.path, *kept);
  if (!file.file->file.executable()) return OkStatus();
  const StatusOr<FileInfo> created = os.Stat(file.path);
  TK_RETURN_IF_ERROR(AsLocalError(created.status()));
  const uint32_t for_all_who_read = (created->mode & 0444) >> 2;
  return SetModeIfSupported(os, file.path, created->mode | for_all_who_read);
}

// Writes one file after another.
class FileWriter {
 public:
  // If `defers_syncs`, small files are left in the page cache, for the caller to sync.
  FileWriter(Os& os, bool defers_syncs) : os_(os), defers_syncs_(defers_syncs) {}

  // Finishes the previous file, and creates this one.
  Status Begin(const FileToWrite& file) {
    TK_RETURN_IF_ERROR(Finish());
    const uint64_t size = file.file->output.size();
    TK_RETURN_IF_ERROR(AsLocalError(Create(file.path, size)));
    return ChooseMode(os_, file);
  }

  Status Append(Bytes bytes) {
    if (direct_) return direct_->Append(bytes);
    cached_size_ += bytes.size();
    return cached_->WriteAt(cached_size_ - bytes.size(), bytes);
  }

  Status Finish() {
    cached_.reset();
    cached_size_ = 0;
    return direct_ ? std::exchange(direct_, nullptr)->Finish() : OkStatus();
  }

 private:
  Status Create(const Path& path, uint64_t size) {
    if (defers_syncs_ && size < kLeastDirectBytes) {
      TK_ASSIGN_OR_RETURN(cached_, os_.Open(path, OpenMode::kCreate));
    } else {
      TK_ASSIGN_OR_RETURN(direct_, Appender::Create(os_, path, size));
    }
    return OkStatus();
  }

  Os& os_;
  const bool defers_syncs_;
  // The current file is one of these two.
  std::unique_ptr<Appender> direct_;
  std::unique_ptr<File> cached_;
  uint64_t cached_size_ = 0;
};

}  // namespace

Status WriteFiles(Os& os, const Source& source, std::span<const FileToWrite> files,
                  ProgressMeter& meter, const std::stop_token& stop) {
  std::set<Path> folders;
  std::vector<const FileToWrite*> regular;
  std::vector<const formats::Output*> outputs;
  for (const FileToWrite& file : files) {
    folders.insert(file.file->file.directory() ? file.path : file.path.parent_path());
    if (file.file->file.directory()) continue;
    regular.push_back(&file);
    outputs.push_back(&file.file->output);
  }
  const auto make = [&](const Path& folder, DirectorySync sync) {
    return AsLocalError(MakeDirectories(os, folder, sync));
  };

  std::unique_ptr<File> file_system;
  if (files.size() > kMostFilesSyncedSingly) {
    TK_RETURN_IF_ERROR(make(*folders.begin(), DirectorySync::kIfSupported));
    file_system = os.OpenFileSystem(*folders.begin());
  }
  for (const Path& folder : folders) {
    TK_RETURN_IF_ERROR(
        make(folder, file_system ? DirectorySync::kLeftToCaller : DirectorySync::kIfSupported));
  }

  FileWriter writer(os, /*defers_syncs=*/file_system != nullptr);
  TK_RETURN_IF_ERROR(StreamOutputs(
      source, outputs,
      [&](size_t i) -> Status {
        TK_RETURN_IF_ERROR(writer.Begin(*regular[i]));
        return CheckStop(stop);
      },
      [&](Bytes bytes) -> Status {
        TK_RETURN_IF_ERROR(writer.Append(bytes));
        meter.Add(bytes.size());
        return CheckStop(stop);
      }));
  TK_RETURN_IF_ERROR(writer.Finish());

  if (file_system) return AsLocalError(file_system->Sync());
  for (const Path& folder : folders)
    TK_RETURN_IF_ERROR(AsLocalError(SyncDirectoryIfSupported(os, folder)));
  return OkStatus();
}

std::optional<uint32_t> ModeToKeep(Os& os, const Path& output, const Path& path) {
  const StatusOr<FileInfo> old = os.Stat(path);
  if (!old.ok()) return std::nullopt;
  const uint32_t mode = old->kind == FileInfo::Kind::kDirectory ? old->mode : old->mode & 0777;
  const StatusOr<FileInfo> created = os.Stat(output);
  if (created.ok() && created->group == old->group) return mode;
  return mode & (~0070U | (mode & 0007) << 3);
}

Status SetModeIfSupported(Os& os, const Path& path, uint32_t mode) {
  const Status status = os.SetMode(path, mode);
  return IsUnsupported(status) ? OkStatus() : AsLocalError(status);
}

}  // namespace tensorkeep
