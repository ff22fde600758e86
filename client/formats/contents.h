// What a format finds in one file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/io/input_source.h"

namespace tensorkeep::formats {

// A range of a file whose bytes come from a blob. Bytes outside all placements are the file's
// framing.
struct Placement {
  // Empty for the file itself; otherwise a path that was given to ParseContext::open_data.
  std::string data_file;
  uint64_t offset;
  // The range's `file` field is not yet set.
  v1::FileRange range;
};

uint64_t SizeInFile(const v1::FileRange& range);

struct Contents {
  // AddBlob and AddInPlace check the blob, add it, and return its index. The first AddBlob leaves
  // `locations` for the caller to fill in. The second takes the values, in row-major order, from
  // `values`. AddInPlace takes them from `offset` of the file itself.
  StatusOr<uint32_t> AddBlob(v1::Blob blob);
  StatusOr<uint32_t> AddBlob(v1::Blob blob, InputPtr values,
                             v1::ByteOrder order = v1::BYTE_ORDER_LITTLE);
  StatusOr<uint32_t> AddInPlace(v1::Blob blob, uint64_t offset, v1::ByteOrder order);

  // Records that the whole blob lies at `offset`. The caller may narrow the result.
  Placement& Place(uint32_t blob, uint64_t offset, v1::ByteOrder order = v1::BYTE_ORDER_LITTLE);

  // Records an object in `file.uninterpreted`. Truncates long text, and summarizes the objects
  // beyond kMaxUninterpreted in one last entry.
  void LeaveUninterpreted(std::string_view name, std::string_view what);

  // The file as a pull will reassemble it. A format may replace this input with one that unpacks or
  // checks the file.
  InputPtr input;
  v1::File file;
  // Holds only blobs, views and the state. Names may repeat.
  v1::Manifest manifest;
  std::vector<BlobLocation> locations;  // Indexed by blob.
  std::vector<Placement> placements;
  // The other files of this file's set, which must be parsed too. Paths are relative to its folder.
  std::vector<std::string> siblings;
};

// Returns a blob with this name, dtype and shape. A name that is not UTF-8 is escaped.
v1::Blob MakeBlob(std::string_view name, v1::Dtype dtype, DimsView shape);

}  // namespace tensorkeep::formats
