#include "client/transfer/scan.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "client/formats/impostors.h"
#include "client/formats/safetensors/shard_index.h"
#include "core/limits.h"
#include "core/manifest_check.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

using formats::safetensors::IsShardIndexName;
using formats::safetensors::ShardIndex;

// Such as .git, a download cache, or the "._" twins that macOS leaves. They are kept, but not read.
bool IsHidden(const std::string& relative) {
  return relative.starts_with('.') || relative.find("/.") != std::string::npos;
}

class Scanner {
 public:
  Scanner(Os& os, const ScanOptions& options) : os_(os), options_(options) {}

  StatusOr<Scan> Run(const Path& path) {
    TK_ASSIGN_OR_RETURN(const FileInfo info, os_.Stat(path));
    if (info.kind == FileInfo::Kind::kDirectory) {
      TK_RETURN_IF_ERROR(ScanFolder(path, info));
    } else if (IsShardIndexName(path) && !options_.opaque) {
      TK_RETURN_IF_ERROR(ScanShardedSet(path));
    } else {
      TK_RETURN_IF_ERROR(AddFile(path, path.filename()));
      TK_RETURN_IF_ERROR(Parse(scan_.files[0], /*required=*/true));
    }
    return std::move(scan_);
  }

 private:
  Status AddFile(const Path& path, const std::string& relative) {
    TK_RETURN_IF_ERROR(CheckFilePath(relative));
    if (scan_.files.size() == kMaxBlobsAndViews)
      return Invalid("there are more files than the limit of {}", kMaxBlobsAndViews);
    TK_ASSIGN_OR_RETURN(const FileInfo info, os_.Stat(path));
    if (info.kind == FileInfo::Kind::kOther)
      return Invalid("{} is a pipe, a socket or a device, not a file", path.string());
    scan_.files.push_back({path, relative, info});
    return OkStatus();
  }

  // `above` holds the folders that lead here, this one last.
  Status Walk(const Path& folder, const std::string& prefix, std::vector<FileInfo> above) {
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, os_.List(folder));
    for (const std::string& name : names) {
      TK_RETURN_IF_ERROR(AddFile(folder / name, prefix + name));
      const FileInfo info = scan_.files.back().info;
      if (info.kind != FileInfo::Kind::kDirectory) continue;
      if (std::ranges::find(above, info) != above.end())
        return Invalid("{} links to a folder that contains it", (folder / name).string());

      const ScannedFile subfolder = scan_.files.back();
      scan_.files.pop_back();
      const size_t before = scan_.files.size();
      above.push_back(info);
      TK_RETURN_IF_ERROR(Walk(subfolder.path, subfolder.relative + "/", above));
      above.pop_back();
      if (scan_.files.size() == before) scan_.files.push_back(subfolder);
    }
    return OkStatus();
  }

  Status ScanFolder(const Path& folder, const FileInfo& info) {
    scan_.folder = true;
    TK_RETURN_IF_ERROR(Walk(folder, "", {info}));
    if (scan_.files.empty()) return Invalid("{} is empty", folder.string());
    const auto is_read = [&](const ScannedFile& file) {
      return !options_.opaque && file.info.kind == FileInfo::Kind::kFile &&
             !IsHidden(file.relative);
    };
    for (ScannedFile& file : scan_.files) {
      if (is_read(file))
        TK_RETURN_IF_ERROR(Parse(file, formats::FormatOfExtension(file.path) != nullptr));
    }
    for (const ScannedFile& file : scan_.files) {
      if (!is_read(file) || !IsShardIndexName(file.path)) continue;
      TK_ASSIGN_OR_RETURN(const ShardIndex index, ReadIndex(file));
      TK_RETURN_IF_ERROR(CheckShards(file, index));
    }
    return OkStatus();
  }

  Status ScanShardedSet(const Path& path) {
    scan_.folder = true;
    TK_RETURN_IF_ERROR(AddFile(path, path.filename()));
    TK_ASSIGN_OR_RETURN(const ShardIndex index, ReadIndex(scan_.files[0]));
    for (const auto& [shard, names] : index) {
      const Status added = AddFile(path.parent_path() / shard, shard);
      if (absl::IsNotFound(added)) continue;  // CheckShards says so.
      TK_RETURN_IF_ERROR(added);
      TK_RETURN_IF_ERROR(Parse(scan_.files.back(), /*required=*/true));
    }
    return CheckShards(scan_.files[0], index);
  }

  StatusOr<ShardIndex> ReadIndex(const ScannedFile& file) {
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> opened, os_.Open(file.path, OpenMode::kRead));
    StatusOr<ShardIndex> index = formats::safetensors::ParseShardIndex(*opened, file.info.size);
    return index.ok() ? std::move(index) : Annotate(index.status(), file.path.string());
  }

  // A set with a shard missing is a download that was cut short, and no model.
  Status CheckShards(const ScannedFile& index_file, const ShardIndex& index) const {
    absl::flat_hash_map<std::string_view, const ScannedFile*> by_name;
    for (const ScannedFile& file : scan_.files) by_name[file.relative] = &file;
    for (const auto& [shard, names] : index) {
      const auto found = by_name.find((Path(index_file.relative).parent_path() / shard).string());
      if (found == by_name.end()) {
        return Invalid("{} names the shard {}, which is missing; fetch it, or remove a stale index",
                       index_file.path.string(), Quoted(shard));
      }
      absl::flat_hash_set<std::string_view> held;
      for (const formats::FileTensor& tensor : found->second->tensors)
        held.insert(tensor.blob.name());
      for (const std::string& name : names) {
        if (!held.contains(name)) {
          return Invalid("{} places tensor {} in {}, which does not hold it",
                         index_file.path.string(), Quoted(name), Quoted(shard));
        }
      }
    }
    return OkStatus();
  }

  // Unless it is `required` to be in a known format, a file that is not stays opaque.
  Status Parse(ScannedFile& file, bool required) {
    if (options_.opaque) return OkStatus();
    const Status status = ParseOrExplain(file);
    if (absl::IsInvalidArgument(status) && !required) return OkStatus();
    TK_RETURN_IF_ERROR(absl::IsInvalidArgument(status) ? Annotate(status, file.path.string())
                                                       : status);
    for (const formats::FileTensor& tensor : file.tensors) {
      if (options_.source_order.value_or(tensor.order) != tensor.order) {
        return Invalid(
            "{}: its format fixes its byte order, and the source order given contradicts that",
            file.path.string());
      }
    }
    return OkStatus();
  }

  Status ParseOrExplain(ScannedFile& file) {
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> opened, os_.Open(file.path, OpenMode::kRead));
    std::string head(std::min(file.info.size, formats::kHeadBytes), '\0');
    TK_RETURN_IF_ERROR(opened->ReadAt(0, AsMutableBytes(head)));

    const formats::Format* format = formats::FormatOfContent(AsBytes(head));
    if (format == nullptr) {
      const std::optional<std::string_view> impostor = formats::DescribeImpostor(AsBytes(head));
      // The format that the name promises can best say what is wrong.
      format = formats::FormatOfExtension(file.path);
      if (format != nullptr && impostor) return Invalid("it is {}", *impostor);
      if (format == nullptr) {
        return Invalid("it is {}. Tensorkeep reads {}; --opaque stores any file as plain bytes",
                       impostor.value_or("in no known format"), formats::FormatNames());
      }
    }
    TK_ASSIGN_OR_RETURN(file.tensors, format->parse(*opened, file.info.size));
    file.format = format;
    return OkStatus();
  }

  Os& os_;
  const ScanOptions& options_;
  Scan scan_;
};

}  // namespace

Status AsLocalError(const Status& status) {
  const bool misleading =
      absl::IsNotFound(status) || absl::IsDataLoss(status) || absl::IsOutOfRange(status);
  return misleading ? Status(StatusCode::kInvalidArgument, status.message()) : status;
}

StatusOr<Scan> ScanPath(Os& os, const Path& path, const ScanOptions& options) {
  StatusOr<Scan> scan = Scanner(os, options).Run(path);
  return scan.ok() ? std::move(scan) : AsLocalError(scan.status());
}

}  // namespace tensorkeep
