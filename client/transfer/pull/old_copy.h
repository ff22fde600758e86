// Lets a pull take from the file that it replaces whatever has not changed.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/lib/checkpoint.h"

namespace tensorkeep {

// The checkpoint as a Source whose reads start from the old file's tensors, and fetch differences.
// Every byte is checked against the checkpoint's checksums, so any old file is safe. Once one turns
// out to be of no use, reads go to the checkpoint alone.
class OverOldCopy final : public Source {
 public:
  // `checkpoint` must outlive this object. `strip_prefix` is what the file's names may lack.
  OverOldCopy(const Checkpoint& checkpoint, std::unique_ptr<Source> old,
              std::string_view strip_prefix);

  const v1::Manifest& manifest() const override { return checkpoint_.manifest(); }
  v1::ByteOrder natural_order() const override { return checkpoint_.natural_order(); }
  Status Read(std::span<const Fill> fills, v1::ByteOrder order) const override;

  // How many bytes were read from the old file, less the size of what was fetched to update them.
  uint64_t spared_bytes() const { return spared_bytes_; }

 private:
  // Returns whether the old file has these bytes' forerunners, and if so fills them in.
  bool ReadOld(const Fill& fill, v1::ByteOrder order) const;

  const Checkpoint& checkpoint_;
  const std::unique_ptr<Source> old_;
  // For each of the checkpoint's blobs, the old file's.
  std::vector<std::optional<uint32_t>> old_blobs_;
  mutable std::atomic<uint64_t> spared_bytes_ = 0;
  // Guards `base_id_`, and is held while that is looked for, so that only one thread does.
  mutable std::mutex mutex_;
  mutable std::optional<std::string> base_id_;
};

}  // namespace tensorkeep
