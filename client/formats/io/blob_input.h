// The bytes of one stored blob, as an input for a parser.
#pragma once

#include <cstdint>

#include "client/formats/io/input.h"
#include "core/manifest/manifest.h"
#include "core/manifest/source.h"

namespace tensorkeep::formats {

class BlobInput final : public Input {
 public:
  // The source must outlive this object.
  BlobInput(const Source& source, uint32_t blob)
      : Input(BlobBytes(BlobAt(source.manifest(), blob))), source_(source), blob_(blob) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    return source_.ReadOne({.blob = blob_, .offset = offset}, into, kCanonicalOrder);
  }

 private:
  const Source& source_;
  const uint32_t blob_;
};

}  // namespace tensorkeep::formats
