#include "core/manifest/splitting.h"

#include "core/base/limits.h"

namespace tensorkeep {

Status SplitManifest(const v1::Manifest& manifest, absl::FunctionRef<Status(v1::Manifest&)> send) {
  // A part of this size plus the largest item, a state value, stays below the message limit.
  constexpr uint64_t kPartBytes = kMiB;
  constexpr uint64_t kItemFramingBytes = 5;

  v1::Manifest part;
  part.set_folder(manifest.folder());
  part.set_writer_byte_order(manifest.writer_byte_order());
  uint64_t bytes = 0;
  const auto copy = [&](const auto& items, auto add) -> Status {
    for (const auto& item : items) {
      if (bytes >= kPartBytes) {
        TK_RETURN_IF_ERROR(send(part));
        part.Clear();
        bytes = 0;
      }
      *(part.*add)() = item;
      bytes += item.ByteSizeLong() + kItemFramingBytes;
    }
    return OkStatus();
  };
  TK_RETURN_IF_ERROR(copy(manifest.blobs(), &v1::Manifest::add_blobs));
  TK_RETURN_IF_ERROR(copy(manifest.shards(), &v1::Manifest::add_shards));
  TK_RETURN_IF_ERROR(copy(manifest.views(), &v1::Manifest::add_views));
  TK_RETURN_IF_ERROR(copy(manifest.state(), &v1::Manifest::add_state));
  TK_RETURN_IF_ERROR(copy(manifest.files(), &v1::Manifest::add_files));
  TK_RETURN_IF_ERROR(copy(manifest.file_ranges(), &v1::Manifest::add_file_ranges));
  return send(part);
}

Status ManifestJoiner::Add(const v1::Manifest& part) {
  bytes_ += parts_.emplace_back(part.SerializeAsString()).size();
  if (bytes_ > kMaxManifestBytes) return Invalid("the manifest exceeds the limit of 1 GiB");
  counts_.Add(part);
  return counts_.Check();
}

v1::Manifest ManifestJoiner::Take() {
  v1::Manifest manifest;
  for (std::string& part : parts_) manifest.MergeFromString(std::exchange(part, {}));
  return manifest;
}

}  // namespace tensorkeep
