// A checkpoint, or one writer's share of it, in the caller's memory.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/manifest/source.h"

namespace tensorkeep {

// A Source over the caller's memory, made by CheckpointBuilder. It does not copy that memory, which
// must stay valid and unchanged while the source is in use.
class MemorySource final : public Source {
 public:
  const v1::Manifest& manifest() const override { return manifest_; }
  v1::ByteOrder natural_order() const override { return manifest_.writer_byte_order(); }
  Status Read(std::span<const Fill> fills, v1::ByteOrder order) const override;
  std::optional<Bytes> Borrow(const Selection& from, uint64_t size) const override;

 private:
  friend class CheckpointBuilder;
  class HeldParts;

  struct Held {
    Box units;
    Bytes bytes;
  };

  // Returns the part whose box equals the region's, or null. Each blob's parts must be sorted by
  // offset.
  const Held* FindExactly(const Region& region) const;

  v1::Manifest manifest_;
  std::vector<std::vector<Held>> blobs_;
  std::vector<std::shared_ptr<const std::string>> owned_;
};

}  // namespace tensorkeep
