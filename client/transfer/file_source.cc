#include "client/transfer/file_source.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "client/formats/format.h"
#include "client/formats/torch/torch.h"
#include "client/transfer/files/local_files.h"
#include "client/transfer/push/scan.h"
#include "core/format/remainder.h"
#include "core/manifest/check.h"

namespace tensorkeep {
namespace {

using formats::Contents;
using formats::Placement;

// Whether this file gives way when another file has a tensor of the same name, so that the other
// keeps the plain name. An exported program gives way, since it is made from the model beside it.
bool GivesUpPlainNames(const ScannedFile& file) {
  return file.is_overridden || file.contents->file.format() == formats::torch::kExported.name;
}

// Makes names unique. A name that several files share becomes FILE:NAME, and any name that still
// repeats gets the suffix ~2, ~3 and so on.
class UniqueNamer {
 public:
  explicit UniqueNamer(const Scan& scan) {
    for (const bool yields : {false, true}) {
      for (const ScannedFile& file : scan.files) {
        if (file.contents && GivesUpPlainNames(file) == yields) Claim(file);
      }
    }
  }

  std::string ForTensor(const ScannedFile& file, const std::string& name) {
    return Unique(holders_[name] == &file ? name : file.relative + ":" + name);
  }

  std::string Unique(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}~{}", wanted, ++repeats_[wanted] + 1);
    return name;
  }

 private:
  void Claim(const ScannedFile& file) {
    for (const Entry& entry : ListEntries(file.contents->manifest)) {
      const ScannedFile*& holder =
          holders_.try_emplace(std::string(entry.name), &file).first->second;
      if (holder != nullptr && holder != &file &&
          GivesUpPlainNames(*holder) == GivesUpPlainNames(file))
        holder = nullptr;
    }
  }

  // The file that keeps each plain name, or null if several files have an equal claim to it.
  absl::flat_hash_map<std::string, const ScannedFile*> holders_;
  absl::flat_hash_set<std::string> taken_;
  absl::flat_hash_map<std::string, uint64_t> repeats_;
};

// Whether the state is only a map of names to tensors, which says no more than their names do.
bool IsFlat(const State& state) {
  if (state.node().tagged().tag() == tags::kOrderedDict) return IsFlat(state.children()[0]);
  for (size_t i = 0; i < 2 * state.node().map(); i += 2) {
    const v1::StateNode& value = state.children()[i + 1].node();
    if (!state.children()[i].node().has_string_value() || !(value.has_blob() || value.has_view()))
      return false;
  }
  return state.node().has_map();
}

// Joins what the formats found into one manifest.
class ManifestAssembler {
 public:
  explicit ManifestAssembler(Scan& scan) : scan_(scan), namer_(scan) {}

  // Tensors come first, so that a change in a header or a text file leaves their segments as they
  // were.
  std::unique_ptr<Source> Assemble() {
    manifest_.set_folder(scan_.folder);
    for (ScannedFile& file : scan_.files) {
      v1::File& described = *manifest_.add_files();
      if (file.contents) AddContents(file, *file.contents, described);
      described.set_path(file.relative);
      described.set_directory(file.info.kind == FileInfo::Kind::kDirectory);
      described.set_executable(!described.directory() && file.info.executable);
      if (file.is_data) described.set_format(std::string(kDataFormat));
    }
    for (uint32_t index = 0; index < scan_.files.size(); ++index) {
      if (scan_.files[index].info.kind == FileInfo::Kind::kFile) AddLayout(index);
    }
    AddState();
    return std::make_unique<formats::InputSource>(std::move(manifest_), std::move(locations_));
  }

 private:
  void AddContents(ScannedFile& file, Contents& contents, v1::File& described) {
    const uint32_t first_blob = BlobCount(manifest_);
    const uint32_t first_view = manifest_.views_size();
    described = contents.file;
    described.set_first_blob(first_blob);
    described.set_blob_count(BlobCount(contents.manifest));
    file.input = contents.input;
    ++files_with_contents_;

    for (v1::Blob& blob : *contents.manifest.mutable_blobs()) {
      if (blob.role() == v1::BLOB_ROLE_UNSPECIFIED)
        blob.set_name(namer_.ForTensor(file, blob.name()));
      *manifest_.add_blobs() = std::move(blob);
    }
    std::ranges::move(contents.locations, std::back_inserter(locations_));
    for (v1::View& view : *contents.manifest.mutable_views()) {
      view.set_name(namer_.ForTensor(file, view.name()));
      view.set_blob(first_blob + view.blob());
      *manifest_.add_views() = std::move(view);
    }
    for (v1::StateNode& node : *contents.manifest.mutable_state()) {
      if (node.has_blob()) node.set_blob(first_blob + node.blob());
      if (node.has_view()) node.set_view(first_view + node.view());
    }
    if (!contents.manifest.state().empty())
      states_.emplace_back(&file.relative, &contents.manifest);
    for (Placement& placement : contents.placements) {
      placement.range.set_blob(first_blob + placement.range.blob());
      placements_[placement.data_file.empty() ? file.relative : placement.data_file].push_back(
          &placement);
    }
  }

  // Sets the state tree. If one file was parsed, the tree is that file's. Otherwise it maps each
  // file's path to its tree.
  void AddState() {
    if (files_with_contents_ == 1 && states_.size() == 1) {
      manifest_.mutable_state()->Swap(states_[0].second->mutable_state());
      return;
    }
    std::vector<std::pair<State, State>> by_path;
    for (const auto& [path, holder] : states_) {
      State state = State::Of(*holder);
      if (!IsFlat(state)) by_path.emplace_back(State::String(*path), std::move(state));
    }
    if (!by_path.empty()) State::Map(std::move(by_path)).StoreIn(manifest_);
  }

  // Adds the ranges that reassemble the file, and one blob for all of its bytes that belong to no
  // other blob.
  void AddLayout(uint32_t index) {
    const ScannedFile& file = scan_.files[index];
    const uint32_t rest_index = BlobCount(manifest_);
    v1::Blob& rest = *manifest_.add_blobs();
    rest.set_dtype(v1::DTYPE_OPAQUE);
    if (file.contents || file.is_data) {
      rest.set_name(file.relative);
      rest.set_role(v1::BLOB_ROLE_FRAMING);
    } else {
      rest.set_name(namer_.Unique(file.relative));
      rest.set_type_name(std::string(kFileTypeName));
    }

    std::vector<formats::InputPtr> gaps;
    uint64_t position = 0;
    const auto add_range = [&](v1::FileRange range) {
      range.set_file(index);
      position += formats::SizeInFile(range);
      *manifest_.add_file_ranges() = std::move(range);
    };
    const auto add_rest_up_to = [&](uint64_t end) {
      if (end == position) return;
      v1::FileRange range;
      range.set_blob(rest_index);
      range.set_offset(rest.size());
      range.set_size(end - position);
      range.set_byte_order(kCanonicalOrder);
      gaps.push_back(formats::PartOf(file.input, position, range.size()));
      rest.set_size(rest.size() + range.size());
      add_range(std::move(range));
    };
    std::vector<Placement*>& placements = placements_[file.relative];
    std::ranges::stable_sort(placements, {}, &Placement::offset);
    for (Placement* placement : placements) {
      // Tensors may overlap in a data file. Only the first of them is used to reassemble it.
      if (placement->offset < position) continue;
      add_rest_up_to(placement->offset);
      add_range(std::move(placement->range));
    }
    add_rest_up_to(file.input->size());
    locations_.push_back(
        {v1::DTYPE_OPAQUE, {{formats::Join(std::move(gaps)), 0, kCanonicalOrder, UnitsOf(rest)}}});
  }

  Scan& scan_;
  UniqueNamer namer_;
  v1::Manifest manifest_;
  std::vector<formats::BlobLocation> locations_;
  size_t files_with_contents_ = 0;
  // Each file's path, and the manifest that has its tree.
  std::vector<std::pair<const std::string*, v1::Manifest*>> states_;
  // The placements, by the path of the file that holds their bytes.
  absl::flat_hash_map<std::string, std::vector<Placement*>> placements_;
};

StatusOr<std::unique_ptr<Source>> SourceOf(Scan scan, const std::string& name) {
  std::unique_ptr<Source> source = ManifestAssembler(scan).Assemble();
  TK_RETURN_IF_ERROR(Annotate(CheckManifest(source->manifest()), name));
  return source;
}

}  // namespace

StatusOr<std::unique_ptr<Source>> OpenPath(const Path& path, const ScanOptions& options, Os& os) {
  TK_ASSIGN_OR_RETURN(Scan scan, ScanPath(os, path, options));
  return SourceOf(std::move(scan), path.string());
}

StatusOr<std::unique_ptr<Source>> OpenStream(std::FILE* stream, const ScanOptions& options,
                                             const std::stop_token& stop) {
  TK_ASSIGN_OR_RETURN(formats::InputPtr input, Spool(Os::Real(), stream, stop));
  TK_ASSIGN_OR_RETURN(Scan scan, ScanInput(std::move(input), options));
  return SourceOf(std::move(scan), "the input");
}

}  // namespace tensorkeep
