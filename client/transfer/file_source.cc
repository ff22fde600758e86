#include "client/transfer/file_source.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "core/byte_order.h"
#include "core/manifest_check.h"
#include "core/parts.h"

namespace tensorkeep {
namespace {

// Where a blob lies: within one file, as boxes of its units.
struct Location {
  uint32_t file;
  v1::ByteOrder order;
  // A part's id is its offset in the file.
  std::vector<Parts::Part> parts;
};

// Keeps the names of a folder's tensors apart: FILE:NAME where files share one, and ~2, ~3 after
// that.
class Namer {
 public:
  explicit Namer(const Scan& scan) {
    for (const ScannedFile& file : scan.files) {
      for (const formats::FileTensor& tensor : file.tensors) ++uses_[tensor.blob.name()];
    }
  }

  std::string ForTensor(const ScannedFile& file, const std::string& name) {
    return Unique(uses_[name] > 1 ? file.relative + ":" + name : name);
  }

  std::string Unique(const std::string& wanted) {
    std::string name = wanted;
    for (int number = 2; !taken_.insert(name).second; ++number)
      name = fmt::format("{}~{}", wanted, number);
    return name;
  }

 private:
  absl::flat_hash_map<std::string, int> uses_;
  absl::flat_hash_set<std::string> taken_;
};

class FileParts final : public Parts {
 public:
  FileParts(File& file, const Location& location) : file_(file), location_(location) {}

  std::vector<Part> Find(const Box& /*units*/) override { return location_.parts; }
  Status Read(uint64_t id, uint64_t offset, MutableBytes into) override {
    return file_.ReadAt(id + offset, into);
  }

 private:
  File& file_;
  const Location& location_;
};

class FileSource final : public Source {
 public:
  FileSource(Os& os, Scan scan) : os_(os), files_(std::move(scan.files)) {
    manifest_.set_folder(scan.folder);
  }

  // Tensors come first, so that a change in a header or a text file leaves their segments as they
  // were.
  void Describe(Namer& namer) {
    std::vector<uint32_t> first_tensors;
    for (uint32_t file = 0; file < files_.size(); ++file) {
      first_tensors.push_back(BlobCount(manifest_));
      for (const formats::FileTensor& tensor : files_[file].tensors) {
        v1::Blob& blob = *manifest_.add_blobs() = tensor.blob;
        blob.set_name(namer.ForTensor(files_[file], blob.name()));
        locations_.push_back({file, tensor.order, {{tensor.offset, UnitsOf(blob)}}});
      }
    }
    for (uint32_t file = 0; file < files_.size(); ++file)
      DescribeFile(file, first_tensors[file], namer);
  }

  const v1::Manifest& manifest() const override { return manifest_; }
  v1::ByteOrder natural_order() const override { return kCanonicalOrder; }

  Status Read(std::span<const Fill> fills, v1::ByteOrder order) const override {
    TK_RETURN_IF_ERROR(CheckByteOrder(order));
    for (const Fill& fill : fills)
      TK_RETURN_IF_ERROR(Resolve(manifest_, fill.from, fill.into.size()).status());
    while (!fills.empty()) {
      const uint32_t file = locations_[fills[0].from.blob].file;
      const auto others = std::ranges::find_if(
          fills, [&](const Fill& fill) { return locations_[fill.from.blob].file != file; });
      TK_RETURN_IF_ERROR(AsLocalError(ReadFrom(files_[file], {fills.begin(), others}, order)));
      fills = {others, fills.end()};
    }
    return OkStatus();
  }

 private:
  // Adds the file, one blob for all its bytes that are not tensors, and the ranges that rebuild it.
  void DescribeFile(uint32_t index, uint32_t first_tensor, Namer& namer) {
    ScannedFile& scanned = files_[index];
    v1::File& file = *manifest_.add_files();
    file.set_path(scanned.relative);
    file.set_directory(scanned.info.kind == FileInfo::Kind::kDirectory);
    if (file.directory()) return;
    file.set_executable(scanned.info.executable);

    const uint32_t rest_index = BlobCount(manifest_);
    v1::Blob& rest = *manifest_.add_blobs();
    rest.set_dtype(v1::DTYPE_OPAQUE);
    rest.set_name(scanned.format == nullptr ? namer.Unique(scanned.relative) : scanned.relative);
    if (scanned.format == nullptr) {
      rest.set_type_name("file");
    } else {
      file.set_format(std::string(scanned.format->name));
      rest.set_role(v1::BLOB_ROLE_FRAMING);
    }
    Location& rest_location = locations_.emplace_back(index, kCanonicalOrder);

    uint64_t position = 0;
    const auto add_range = [&](uint32_t blob, uint64_t offset, uint64_t size, v1::ByteOrder order) {
      v1::FileRange& range = *manifest_.add_file_ranges();
      range.set_file(index);
      range.set_blob(blob);
      range.set_offset(offset);
      range.set_size(size);
      range.set_byte_order(order);
      position += size;
    };
    const auto add_rest_up_to = [&](uint64_t end) {
      const uint64_t size = end - position;
      if (size == 0) return;
      rest_location.parts.push_back({position, {{rest.size()}, {size}}});
      add_range(rest_index, rest.size(), size, kCanonicalOrder);
      rest.set_size(rest.size() + size);
    };
    for (uint32_t blob = first_tensor;
         const formats::FileTensor& tensor : std::exchange(scanned.tensors, {})) {
      add_rest_up_to(tensor.offset);
      add_range(blob++, 0, BlobBytes(tensor.blob), tensor.order);
    }
    add_rest_up_to(scanned.info.size);
  }

  // The file is open for one call only, so that a folder may have more files than there are
  // descriptors.
  Status ReadFrom(const ScannedFile& scanned, std::span<const Fill> fills,
                  v1::ByteOrder order) const {
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, os_.Open(scanned.path, OpenMode::kRead));
    Status status;
    for (const auto& [from, into] : fills) {
      const Location& location = locations_[from.blob];
      FileParts parts(*file, location);
      status = ReadRegion(parts, {BlobAt(manifest_, from.blob).dtype(), location.order},
                          *Resolve(manifest_, from, into.size()), order, into);
      if (!status.ok()) break;
    }
    TK_ASSIGN_OR_RETURN(const FileInfo now, file->Stat());
    if (now.size != scanned.info.size || now.modified_ns != scanned.info.modified_ns) {
      return Invalid("{} changed while it was being read; wait until it is complete",
                     scanned.path.string());
    }
    return status;
  }

  Os& os_;
  std::vector<ScannedFile> files_;
  v1::Manifest manifest_;
  std::vector<Location> locations_;  // By blob.
};

}  // namespace

StatusOr<std::unique_ptr<Source>> OpenPath(const Path& path, const ScanOptions& options, Os& os) {
  TK_ASSIGN_OR_RETURN(Scan scan, ScanPath(os, path, options));
  Namer namer(scan);
  auto source = std::make_unique<FileSource>(os, std::move(scan));
  source->Describe(namer);
  TK_RETURN_IF_ERROR(Annotate(CheckManifest(source->manifest()), path.string()));
  return source;
}

}  // namespace tensorkeep
