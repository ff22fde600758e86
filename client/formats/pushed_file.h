// A file that a checkpoint was made from, as the manifest's ranges reassemble it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "client/formats/io/input.h"
#include "client/formats/io/output.h"

namespace tensorkeep::formats {

// Reading a PushedFile as an Input returns the file's framing, with zeros in place of its tensors.
// That lets a format parse the file again without fetching the tensors.
class PushedFile final : public Input {
 public:
  // Returns the source's files in the manifest's order. The source must outlive them.
  static std::vector<std::shared_ptr<const PushedFile>> AllOf(const Source& source);

  PushedFile(const Source& source, const v1::File& file, std::vector<const v1::FileRange*> ranges,
             std::vector<uint64_t> ends);

  const v1::Manifest& manifest() const { return source_.manifest(); }
  const v1::File& file() const { return file_; }
  const std::vector<const v1::FileRange*>& ranges() const { return ranges_; }

  // Whether some values differ from those that were pushed, because they are stored in a narrower
  // dtype.
  bool IsNarrowed() const;

  // Whether any of the bytes [begin, end) come from a tensor, and not from the framing.
  bool HoldsValues(uint64_t begin, uint64_t end) const;

  Status ReadAt(uint64_t offset, MutableBytes into) const override;

  // CopyTo adds bytes [begin, end) of the file to the output: as they were pushed, with the values
  // converted to `order`, or with each run of values modified by `adjust`.
  void CopyTo(Output& output, uint64_t begin, uint64_t end) const;
  void CopyTo(Output& output, uint64_t begin, uint64_t end, v1::ByteOrder order) const;
  void CopyTo(Output& output, uint64_t begin, uint64_t end,
              absl::FunctionRef<void(Values&)> adjust) const;

  Output AsPushed() const;

 private:
  // Visits the ranges that overlap [begin, end), with the offset and size of the overlap within
  // each.
  void ForEachRange(uint64_t begin, uint64_t end,
                    absl::FunctionRef<void(const v1::FileRange&, uint64_t, uint64_t)> visit) const;
  Status ReadFraming(uint32_t blob, uint64_t offset, MutableBytes into) const;

  const Source& source_;
  const v1::File& file_;
  const std::vector<const v1::FileRange*> ranges_;
  const std::vector<uint64_t> ends_;  // The file offset at which each range ends.

  // A cache of the most recently fetched page of framing, guarded by `mutex_`.
  mutable std::mutex mutex_;
  mutable std::string page_;
  mutable uint32_t page_blob_ = 0;
  mutable uint64_t page_offset_ = 0;
};

using PushedFilePtr = std::shared_ptr<const PushedFile>;

}  // namespace tensorkeep::formats
