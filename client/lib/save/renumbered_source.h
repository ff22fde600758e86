// Lets a writer that has only some of an upload's blobs answer to the upload's indexes.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "core/manifest/source.h"

namespace tensorkeep {

// Only for reading by those indexes: the manifest is still that of `source`, which must outlive
// this.
class RenumberedSource final : public Source {
 public:
  // `indexes` has the new index of each of the source's blobs.
  RenumberedSource(const Source& source, std::span<const uint32_t> indexes) : source_(source) {
    for (uint32_t own = 0; own < indexes.size(); ++own) own_indexes_.emplace(indexes[own], own);
  }

  // Lets `source` answer to the indexes that its blobs' names have in `numbered`, or to the indexes
  // in `renumbered` at those positions.
  RenumberedSource(const Source& source, const v1::Manifest& numbered,
                   std::span<const uint32_t> renumbered)
      : source_(source) {
    absl::flat_hash_map<std::string_view, uint32_t> by_name;
    for (uint32_t own = 0; const v1::Blob& blob : source.manifest().blobs())
      by_name.emplace(blob.name(), own++);
    for (uint32_t index = 0; const v1::Blob& blob : numbered.blobs()) {
      if (const auto own = by_name.find(blob.name()); own != by_name.end())
        own_indexes_.emplace(index < renumbered.size() ? renumbered[index] : index, own->second);
      ++index;
    }
  }

  const v1::Manifest& manifest() const override { return source_.manifest(); }
  v1::ByteOrder natural_order() const override { return source_.natural_order(); }

  Status Read(std::span<const Fill> fills, v1::ByteOrder order) const override {
    std::vector<Fill> own(fills.begin(), fills.end());
    for (Fill& fill : own) {
      if (!Renumber(fill.from))
        return Invalid("this writer must write blob {}, which its source lacks", fill.from.blob);
    }
    return source_.Read(own, order);
  }

  std::optional<Bytes> Borrow(const Selection& from, uint64_t size) const override {
    Selection own = from;
    return Renumber(own) ? source_.Borrow(own, size) : std::nullopt;
  }

 private:
  bool Renumber(Selection& selection) const {
    const auto found = own_indexes_.find(selection.blob);
    if (found != own_indexes_.end()) selection.blob = found->second;
    return found != own_indexes_.end();
  }

  const Source& source_;
  absl::flat_hash_map<uint32_t, uint32_t> own_indexes_;
};

}  // namespace tensorkeep
