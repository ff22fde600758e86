#include "client/transfer/diff/bytes.h"

#include <algorithm>
#include <map>

#include "client/formats/format.h"
#include "client/formats/io/blob_input.h"
#include "core/base/quantity.h"
#include "core/base/stop.h"
#include "core/format/remainder.h"

namespace tensorkeep {
namespace {

using formats::BlobInput;
using formats::Leftovers;

// The blobs of one file that have neither a name nor a view.
struct UnnamedBytes {
  formats::PushedFilePtr pushed;
  // Absent if the framing only describes the tensors and the state.
  std::optional<uint32_t> framing;
  std::vector<uint32_t> storages;
};

// Returns each file's unnamed blobs, keyed by the prefix for their names in the diff. A main file
// has no prefix, so that the two main files are compared even if their names differ.
std::map<std::string, UnnamedBytes> FindUnnamedBytes(const Source& source) {
  const v1::Manifest& manifest = source.manifest();
  const std::vector<bool> has_content = FindFramingWithContent(manifest);
  std::vector<bool> is_named(BlobCount(manifest));
  for (const Entry& entry : ListEntries(manifest)) is_named[entry.blob] = true;
  std::map<std::string, UnnamedBytes> files;
  for (size_t index = 0;
       const formats::PushedFilePtr& pushed : formats::PushedFile::AllOf(source)) {
    const v1::File& file = pushed->file();
    UnnamedBytes bytes = {pushed};
    for (const v1::FileRange* range : pushed->ranges()) {
      if (has_content[index] && BlobAt(manifest, range->blob()).role() == v1::BLOB_ROLE_FRAMING)
        bytes.framing = range->blob();
    }
    for (uint32_t blob = file.first_blob(); blob < file.first_blob() + file.blob_count(); ++blob) {
      if (!is_named[blob]) bytes.storages.push_back(blob);
    }
    files[index++ == 0 && !manifest.folder() ? "" : file.path() + ":"] = std::move(bytes);
  }
  return files;
}

std::vector<std::string> ChecksumsOf(const InspectedSource& side, const UnnamedBytes& bytes) {
  std::vector<std::string> checksums = {bytes.framing ? side.stats[*bytes.framing].values_checksum()
                                                      : ""};
  for (const uint32_t blob : bytes.storages)
    checksums.push_back(side.stats[blob].values_checksum());
  return checksums;
}

StatusOr<Leftovers> PartsOf(const Source& source, const UnnamedBytes& bytes) {
  Leftovers parts;
  if (bytes.framing) {
    const formats::Format* format = formats::FormatNamed(bytes.pushed->file().format());
    if (format != nullptr && format->find_leftovers != nullptr) {
      TK_ASSIGN_OR_RETURN(parts, format->find_leftovers(bytes.pushed));
    } else {
      parts["bytes outside the tensors"] = std::make_shared<BlobInput>(source, *bytes.framing);
    }
  }
  // Storages are matched by position, since the legacy format labels them with memory addresses.
  for (size_t i = 0; i < bytes.storages.size(); ++i)
    parts[fmt::format("unnamed storage {}", i)] =
        std::make_shared<BlobInput>(source, bytes.storages[i]);
  return parts;
}

// Requires inputs of one size.
StatusOr<uint64_t> CountDifferingBytes(const formats::Input& a, const formats::Input& b,
                                       const std::stop_token& stop) {
  constexpr uint64_t kStepBytes = 4 * kMiB;
  uint64_t differing = 0;
  for (uint64_t done = 0; done < a.size(); done += kStepBytes) {
    TK_RETURN_IF_ERROR(CheckStop(stop));
    TK_ASSIGN_OR_RETURN(const std::string old_bytes, ReadUpTo(a, done, kStepBytes));
    TK_ASSIGN_OR_RETURN(const std::string new_bytes, ReadUpTo(b, done, kStepBytes));
    for (size_t i = 0; i < old_bytes.size(); ++i) differing += old_bytes[i] != new_bytes[i] ? 1 : 0;
  }
  return differing;
}

Status CompareLeftovers(const std::string& prefix, const Leftovers& before, const Leftovers& after,
                        const std::stop_token& stop, std::vector<OtherChange>& changes) {
  constexpr OtherChange::Kind kBytes = OtherChange::Kind::kBytes;
  for (const auto& [name, old_part] : before) {
    if (!after.contains(name))
      changes.push_back({kBytes, prefix + name, FormatExactSize(old_part->size())});
  }
  for (const auto& [name, new_part] : after) {
    OtherChange change = {kBytes, prefix + name, std::nullopt, FormatExactSize(new_part->size())};
    if (const auto found = before.find(name); found != before.end()) {
      change.before = FormatExactSize(found->second->size());
      if (found->second->size() == new_part->size()) {
        TK_ASSIGN_OR_RETURN(change.differing, CountDifferingBytes(*found->second, *new_part, stop));
      }
    }
    if (change.differing != 0U) changes.push_back(std::move(change));
  }
  return OkStatus();
}

}  // namespace

Status DiffBytes(const InspectedSource& before, const InspectedSource& after,
                 const std::stop_token& stop, std::vector<OtherChange>& changes) {
  std::map<std::string, UnnamedBytes> old_files = FindUnnamedBytes(before.source);
  std::map<std::string, UnnamedBytes> new_files = FindUnnamedBytes(after.source);
  for (const auto& [prefix, bytes] : new_files) old_files.try_emplace(prefix);
  for (const auto& [prefix, old_bytes] : old_files) {
    const UnnamedBytes& new_bytes = new_files[prefix];
    if (ChecksumsOf(before, old_bytes) == ChecksumsOf(after, new_bytes)) continue;
    TK_ASSIGN_OR_RETURN(const Leftovers old_parts, PartsOf(before.source, old_bytes));
    TK_ASSIGN_OR_RETURN(const Leftovers new_parts, PartsOf(after.source, new_bytes));
    TK_RETURN_IF_ERROR(CompareLeftovers(prefix, old_parts, new_parts, stop, changes));
  }
  return OkStatus();
}

}  // namespace tensorkeep
