// The files that a training job saves beside its state, such as a tokenizer's. They are opaque
// blobs that the state tree does not mention; see "Attached files" in docs/stored-format.md.
#pragma once

#include <string_view>

#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep {

// The type name of a blob that is a whole file in no known format.
inline constexpr std::string_view kFileTypeName = "file";
// An attached file's blob is named with this prefix and the file's path.
inline constexpr std::string_view kAttachedFilePrefix = "file:";
// The name of the blob that describes the state's models, in JSON.
inline constexpr std::string_view kModelsBlobName = "tensorkeep:models";

inline bool IsAttachment(const v1::Manifest& manifest, const v1::Blob& blob) {
  return manifest.files().empty() && blob.type_name() == kFileTypeName &&
         (blob.name().starts_with(kAttachedFilePrefix) || blob.name() == kModelsBlobName);
}

}  // namespace tensorkeep
