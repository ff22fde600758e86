#include "client/transfer/push/scan.h"

#include <algorithm>
#include <array>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "client/formats/foreign.h"
#include "client/formats/identify.h"
#include "client/formats/remedy.h"
#include "client/formats/shard_index.h"
#include "client/transfer/files/local_files.h"
#include "client/transfer/push/join_chunks.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/manifest/check.h"

namespace tensorkeep {
namespace {

Path Resolved(const Path& path) {
  std::error_code error;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
}

// Whether `other` resolves to a path within the folder of `main`. A download cache links all files
// of a model into one other folder, so the folder that `main` resolves into counts too.
bool StaysInFolderOf(const Path& main, const Path& other) {
  const Path target = Resolved(other);
  return std::ranges::any_of(
      std::array{Resolved(main.parent_path() / "."), Resolved(main).parent_path()},
      [&](const Path& folder) { return *target.lexically_relative(folder).begin() != ".."; });
}

Status CheckSourceOrder(const Scan& scan, v1::ByteOrder given) {
  Status contradiction;
  for (const ScannedFile& file : scan.files) {
    if (!file.contents) continue;
    const v1::File& described = file.contents->file;
    if (described.byte_order_assumed()) return OkStatus();
    const bool is_fixed = formats::FormatNamed(described.format())->rewrite == nullptr;
    const v1::ByteOrder own = described.byte_order() == v1::BYTE_ORDER_UNSPECIFIED
                                  ? (is_fixed ? v1::BYTE_ORDER_LITTLE : given)
                                  : described.byte_order();
    if (own != given) {
      contradiction.Update(
          Invalid("{}: it is {} by its own account, and the source order given contradicts that",
                  file.path.string(), NameOf(own)));
    }
  }
  return contradiction;
}

class Scanner {
 public:
  Scanner(Os& os, const ScanOptions& options)
      : os_(os), options_(options), local_(std::make_shared<LocalFiles>(os)) {}

  StatusOr<Scan> Run(const Path& path) {
    TK_ASSIGN_OR_RETURN(const FileInfo info, os_.Stat(path));
    if (info.kind == FileInfo::Kind::kDirectory) {
      TK_RETURN_IF_ERROR(ScanFolder(path, info));
      return Finish();
    }
    may_add_files_ = true;
    TK_ASSIGN_OR_RETURN(ScannedFile* const file, AddFile(path, path.filename()));
    scan_.folder = formats::IsShardIndexName(path) && !options_.opaque;
    TK_RETURN_IF_ERROR(scan_.folder ? ReadIndex(*file) : Parse(*file, /*required=*/true));
    return Finish();
  }

  StatusOr<Scan> Run(formats::InputPtr input) {
    const FileInfo info = {.kind = FileInfo::Kind::kFile, .size = input->size()};
    ScannedFile& file = scan_.files.emplace_back("the input", "stdin", info, std::move(input));
    TK_RETURN_IF_ERROR(Parse(file, /*required=*/true));
    if (file.contents)
      file.relative += formats::FormatNamed(file.contents->file.format())->extensions[0];
    return Finish();
  }

 private:
  StatusOr<Scan> Finish() {
    for (ScannedFile& file : scan_.files) {
      if (file.is_data) file.contents.reset();
    }
    if (options_.source_order) TK_RETURN_IF_ERROR(CheckSourceOrder(scan_, *options_.source_order));
    return std::move(scan_);
  }

  StatusOr<ScannedFile*> AddFile(const Path& path, const std::string& relative) {
    TK_RETURN_IF_ERROR(CheckFilePath(relative));
    if (scan_.files.size() == kMaxBlobsAndViews)
      return Invalid("there are more files than the limit of {}", kMaxBlobsAndViews);
    TK_ASSIGN_OR_RETURN(const FileInfo info, os_.Stat(path));
    if (info.kind == FileInfo::Kind::kOther)
      return Invalid(
          "{} is a pipe, a socket or a device, not a file; to push a stream, give - as the path",
          path.string());
    ScannedFile& file = scan_.files.emplace_back(path, relative, info, local_->InputOf(path, info));
    if (info.kind == FileInfo::Kind::kFile) by_name_[relative] = &file;
    return &file;
  }

  // Adds the files below `folder`. `above` holds the folder and its ancestors, to detect cycles of
  // links.
  Status Walk(const Path& folder, const std::string& prefix, std::vector<FileInfo> above) {
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, os_.List(folder));
    for (const std::string& name : names) {
      TK_RETURN_IF_ERROR(AddFile(folder / name, prefix + name).status());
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
    for (ScannedFile& file : scan_.files) {
      if (options_.opaque || file.info.kind != FileInfo::Kind::kFile ||
          formats::IsHidden(file.relative))
        continue;
      if (file.path.extension() == formats::kDistributedData) {
        TK_RETURN_IF_ERROR(ReadMetadataOf(file));
      } else if (!formats::IsShardIndexName(file.path)) {
        TK_RETURN_IF_ERROR(Parse(file, /*required=*/false));
      } else if (const std::optional<std::string> preferred = FindPreferredTo(file)) {
        MarkShardsOverridden(file, *preferred);
      } else {
        TK_RETURN_IF_ERROR(ReadIndex(file));
      }
    }
    return JoinDistributedSafetensors(scan_);
  }

  // Returns the name of the file that loaders take in place of the index, if the folder has one.
  std::optional<std::string> FindPreferredTo(const ScannedFile& index) const {
    for (const std::string& name : formats::NamesPreferredTo(index.path)) {
      if (by_name_.contains((Path(index.relative).parent_path() / name).string())) return name;
    }
    return std::nullopt;
  }

  // Handles an index that loaders ignore. It is kept as a plain file, and its shards need not
  // exist. If the same model was later saved as one file, any remaining shards are marked as
  // overridden.
  void MarkShardsOverridden(const ScannedFile& file, const std::string& preferred) {
    if (preferred != formats::ModelFileName::Of(file.path).File()) return;
    const StatusOr<formats::ShardIndex> index = formats::ParseShardIndex(*file.input);
    if (!index.ok()) return;
    for (const auto& [path, names] : *index) {
      const StatusOr<ScannedFile*> shard = FindOrAddFile(file, path);
      if (shard.ok() && path != preferred) (*shard)->is_overridden = true;
    }
  }

  // Returns the file that `from` refers to by a path relative to its own folder, adding it if
  // necessary.
  StatusOr<ScannedFile*> FindOrAddFile(const ScannedFile& from, const std::string& path) {
    const std::string normal = Path(path).lexically_normal();
    if (!CheckFilePath(normal).ok())
      return Invalid("the path {} leaves the folder, or is not one", Quoted(path));
    const std::string relative = Path(from.relative).parent_path() / normal;
    if (const auto known = by_name_.find(relative); known != by_name_.end()) return known->second;

    const Path full = from.path.parent_path() / normal;
    const StatusOr<FileInfo> info = may_add_files_ ? os_.Stat(full) : NotFound("");
    if (!info.ok() || info->kind == FileInfo::Kind::kDirectory)
      return Invalid("it needs the file {}, which is missing", Quoted(normal));
    if (!StaysInFolderOf(from.path, full))
      return Invalid("the path {} leaves the folder by a link", Quoted(path));
    return AddFile(full, relative);
  }

  // Parses the shards that an index lists. A missing shard is an error: it means an incomplete
  // download.
  Status ReadIndex(const ScannedFile& file) {
    const auto in_index = [&](const Status& status) {
      return Annotate(status, file.path.string());
    };
    const StatusOr<formats::ShardIndex> index = formats::ParseShardIndex(*file.input);
    TK_RETURN_IF_ERROR(in_index(index.status()));
    for (const auto& [path, names] : *index) {
      const StatusOr<ScannedFile*> shard = FindOrAddFile(file, path);
      TK_RETURN_IF_ERROR(in_index(shard.status()));
      TK_RETURN_IF_ERROR(Parse(**shard, /*required=*/true));
      absl::flat_hash_set<std::string_view> held;
      if (const std::optional<formats::Contents>& contents = (*shard)->contents) {
        // The index may name one of the shard's uninterpreted objects, so its names cannot be
        // checked.
        if (!contents->file.uninterpreted().empty()) continue;
        for (const Entry& entry : ListEntries(contents->manifest)) held.insert(entry.name);
      }
      for (const std::string& name : names) {
        if (!held.contains(name)) {
          return Invalid("{} places tensor {} in {}, which does not hold it", file.path.string(),
                         Quoted(name), Quoted(path));
        }
      }
    }
    return OkStatus();
  }

  Status ReadMetadataOf(ScannedFile& data) {
    const Path folder = Path(data.relative).parent_path();
    const auto metadata = by_name_.find((folder / formats::kDistributedMetadata).string());
    if (metadata == by_name_.end()) {
      return Suggest(
          Remedy::kStoreOpaque,
          Invalid(
              "{} has no {} beside it, so the save did not finish, or its ranks did not coordinate",
              data.path.string(), formats::kDistributedMetadata));
    }
    data.is_data = true;
    return Parse(*metadata->second, /*required=*/true);
  }

  // Parses the file's contents. A file in no known format is an error if `required`, and otherwise
  // stays opaque.
  Status Parse(ScannedFile& file, bool required) {
    if (options_.opaque || file.contents || file.is_data) return OkStatus();
    absl::flat_hash_map<std::string, std::string> data_files;
    const auto open_data = [&](const std::string& path) -> StatusOr<formats::InputPtr> {
      TK_ASSIGN_OR_RETURN(ScannedFile* const data, FindOrAddFile(file, path));
      data->is_data |= data != &file;
      data_files[path] = data->relative;
      return data->input;
    };
    auto contents = formats::ReadContents(
        file.input,
        {file.path.filename(), options_.source_order, open_data, options_.source_dtypes}, required);
    if (!contents.ok()) return Annotate(contents.status(), file.path.string());
    file.contents = *std::move(contents);
    if (!file.contents) return OkStatus();

    for (formats::Placement& placement : file.contents->placements) {
      if (!placement.data_file.empty()) placement.data_file = data_files[placement.data_file];
    }
    // Each file of a set names all the others, so only the first one's list is followed.
    const std::vector<std::string> siblings = std::move(file.contents->siblings);
    if (std::exchange(in_set_, true)) return OkStatus();
    for (const std::string& path : siblings) {
      const StatusOr<ScannedFile*> sibling = FindOrAddFile(file, path);
      TK_RETURN_IF_ERROR(Annotate(sibling.status(), file.path.string()));
      TK_RETURN_IF_ERROR(Parse(**sibling, /*required=*/true));
    }
    in_set_ = false;
    return OkStatus();
  }

  Os& os_;
  const ScanOptions& options_;
  const std::shared_ptr<LocalFiles> local_;
  Scan scan_;
  absl::flat_hash_map<std::string, ScannedFile*> by_name_;
  // Whether FindOrAddFile may add files. A folder's files are all known at the start, and a stream
  // has no neighbours.
  bool may_add_files_ = false;
  bool in_set_ = false;
};

}  // namespace

StatusOr<Scan> ScanPath(Os& os, const Path& path, const ScanOptions& options) {
  StatusOr<Scan> scan = Scanner(os, options).Run(path);
  return scan.ok() ? std::move(scan) : AsLocalError(scan.status());
}

StatusOr<Scan> ScanInput(formats::InputPtr input, const ScanOptions& options) {
  return Scanner(Os::Real(), options).Run(std::move(input));
}

}  // namespace tensorkeep
