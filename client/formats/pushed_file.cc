#include "client/formats/pushed_file.h"

#include <algorithm>
#include <cstring>

#include "client/formats/contents.h"
#include "core/tensor/byte_order.h"

namespace tensorkeep::formats {

std::vector<PushedFilePtr> PushedFile::AllOf(const Source& source) {
  const v1::Manifest& manifest = source.manifest();
  std::vector<std::vector<const v1::FileRange*>> ranges(manifest.files_size());
  for (const v1::FileRange& range : manifest.file_ranges()) ranges[range.file()].push_back(&range);
  std::vector<PushedFilePtr> files;
  for (const v1::File& file : manifest.files()) {
    std::vector<const v1::FileRange*>& own = ranges[files.size()];
    std::vector<uint64_t> ends;
    ends.reserve(own.size());
    for (uint64_t end = 0; const v1::FileRange* range : own)
      ends.push_back(end += SizeInFile(*range));
    files.push_back(std::make_shared<PushedFile>(source, file, std::move(own), std::move(ends)));
  }
  return files;
}

PushedFile::PushedFile(const Source& source, const v1::File& file,
                       std::vector<const v1::FileRange*> ranges, std::vector<uint64_t> ends)
    : Input(ends.empty() ? 0 : ends.back()),
      source_(source),
      file_(file),
      ranges_(std::move(ranges)),
      ends_(std::move(ends)) {}

bool PushedFile::IsNarrowed() const {
  return std::ranges::any_of(ranges_, [&](const v1::FileRange* range) {
    const v1::Dtype stored = BlobAt(manifest(), range->blob()).stored_dtype();
    return stored != v1::DTYPE_UNSPECIFIED && stored != range->dtype();
  });
}

bool PushedFile::HoldsValues(uint64_t begin, uint64_t end) const {
  bool holds = false;
  ForEachRange(begin, end,
               [&](const v1::FileRange& range, uint64_t /*skipped*/, uint64_t /*size*/) {
                 holds |= BlobAt(manifest(), range.blob()).role() != v1::BLOB_ROLE_FRAMING;
               });
  return holds;
}

void PushedFile::ForEachRange(
    uint64_t begin, uint64_t end,
    absl::FunctionRef<void(const v1::FileRange&, uint64_t, uint64_t)> visit) const {
  for (size_t i = std::ranges::upper_bound(ends_, begin) - ends_.begin();
       begin < end && i < ends_.size(); ++i) {
    const uint64_t stop = std::min(end, ends_[i]);
    visit(*ranges_[i], begin - (ends_[i] - SizeInFile(*ranges_[i])), stop - begin);
    begin = stop;
  }
}

Status PushedFile::ReadAt(uint64_t offset, MutableBytes into) const {
  Status status;
  ForEachRange(offset, offset + into.size(),
               [&](const v1::FileRange& range, uint64_t skipped, uint64_t count) {
                 if (BlobAt(manifest(), range.blob()).role() != v1::BLOB_ROLE_FRAMING ||
                     range.has_packing()) {
                   std::memset(into.data(), 0, count);
                 } else if (status.ok()) {
                   status = ReadFraming(range.blob(), range.offset() + skipped, into.first(count));
                 }
                 into = into.subspan(count);
               });
  return status;
}

Status PushedFile::ReadFraming(uint32_t blob, uint64_t offset, MutableBytes into) const {
  const std::scoped_lock lock(mutex_);
  while (!into.empty()) {
    if (blob != page_blob_ || offset - page_offset_ >= page_.size()) {
      const uint64_t start = RoundDown(offset, kMiB);
      std::string page(std::min(2 * kMiB, BlobAt(manifest(), blob).size() - start), '\0');
      TK_RETURN_IF_ERROR(
          source_.ReadOne({.blob = blob, .offset = start}, AsMutableBytes(page), kCanonicalOrder));
      page_ = std::move(page);
      page_blob_ = blob;
      page_offset_ = start;
    }
    const Bytes rest = AsBytes(page_).subspan(offset - page_offset_);
    const uint64_t count = std::min(rest.size(), into.size());
    CopyBytes(rest.first(count), into);
    offset += count;
    into = into.subspan(count);
  }
  return OkStatus();
}

void PushedFile::CopyTo(Output& output, uint64_t begin, uint64_t end) const {
  CopyTo(output, begin, end, [](Values& /*values*/) {});
}

void PushedFile::CopyTo(Output& output, uint64_t begin, uint64_t end, v1::ByteOrder order) const {
  CopyTo(output, begin, end, [&](Values& values) { values.order = order; });
}

void PushedFile::CopyTo(Output& output, uint64_t begin, uint64_t end,
                        absl::FunctionRef<void(Values&)> adjust) const {
  ForEachRange(begin, end, [&](const v1::FileRange& range, uint64_t skipped, uint64_t count) {
    const Selection from = SelectionOf(range);
    Values values = {{EntryOf(manifest(), from.blob), from.box, from.dtype, from.offset + skipped},
                     count,
                     range.byte_order()};
    // A packed range is copied whole, since no format asks for a part of one.
    if (range.has_packing()) {
      values.size = range.size();
      values.packing = range.packing();
    }
    adjust(values);
    output.Add(std::move(values));
  });
}

Output PushedFile::AsPushed() const {
  Output output;
  CopyTo(output, 0, size());
  return output;
}

}  // namespace tensorkeep::formats
