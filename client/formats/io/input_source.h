// A Source whose blobs lie in Inputs.
#pragma once

#include <cstdint>
#include <vector>

#include "client/formats/io/input.h"
#include "core/manifest/source.h"
#include "core/tensor/byte_order.h"

namespace tensorkeep::formats {

// Where the values of one blob are.
struct BlobLocation {
  // A box of units, row-major from `offset` of `input`.
  struct Extent {
    InputPtr input;
    uint64_t offset;
    v1::ByteOrder order;
    Box units;
  };

  // The dtype in which the extents hold the values: the blob's own, or a narrower floating-point
  // type.
  v1::Dtype dtype;
  std::vector<Extent> extents;
};

class InputSource final : public Source {
 public:
  // `locations` has one element for each blob of the manifest.
  InputSource(v1::Manifest manifest, std::vector<BlobLocation> locations)
      : manifest_(std::move(manifest)), locations_(std::move(locations)) {}

  const v1::Manifest& manifest() const override { return manifest_; }
  v1::ByteOrder natural_order() const override { return kCanonicalOrder; }
  Status Read(std::span<const Fill> fills, v1::ByteOrder order) const override;

 private:
  const v1::Manifest manifest_;
  const std::vector<BlobLocation> locations_;
};

}  // namespace tensorkeep::formats
